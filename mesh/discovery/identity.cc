#include "mesh/discovery/identity.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <array>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace tarry::mesh {
namespace {

// The parameters of scrypt. Processes must agree on them, and on the salt,
// before they have exchanged a byte.
constexpr uint64_t kCost = 1 << 15, kBlockSize = 8, kParallelism = 1;
constexpr uint64_t kMemoryLimit = 64 << 20;
constexpr unsigned char kName[] = "tarry mesh";

// The certificate is valid at all times, whatever a host's clock says.
constexpr char kValidFrom[] = "19600101000000Z";
constexpr char kValidUntil[] = "99991231235959Z";

template <typename T, auto kFree>
using Owned = std::unique_ptr<T, decltype([](T* object) { kFree(object); })>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;
using Certificate = Owned<X509, X509_free>;

// This function and the next two return null, or "", if OpenSSL fails.
Key DeriveKey(std::string_view token) {
  std::array<unsigned char, 32> seed;
  if (EVP_PBE_scrypt(token.data(), token.size(), kName, sizeof(kName), kCost,
                     kBlockSize, kParallelism, kMemoryLimit, seed.data(),
                     seed.size()) != 1) {
    return nullptr;
  }
  return Key(EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr,
                                          seed.data(), seed.size()));
}

// Ed25519 signatures are deterministic, so all processes get the same bytes.
Certificate SelfSign(EVP_PKEY* key) {
  Certificate certificate(X509_new());
  X509* const x509 = certificate.get();
  if (x509 == nullptr) return nullptr;
  X509_NAME* const name = X509_get_subject_name(x509);
  const bool made =
      ASN1_INTEGER_set(X509_get_serialNumber(x509), 1) == 1 &&
      ASN1_TIME_set_string_X509(X509_getm_notBefore(x509), kValidFrom) == 1 &&
      ASN1_TIME_set_string_X509(X509_getm_notAfter(x509), kValidUntil) == 1 &&
      X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, kName, -1, -1, 0) ==
          1 &&
      X509_set_issuer_name(x509, name) == 1 &&
      X509_set_pubkey(x509, key) == 1 && X509_sign(x509, key, nullptr) > 0;
  return made ? std::move(certificate) : nullptr;
}

std::string Written(const auto& write) {
  const Owned<BIO, BIO_free> buffer(BIO_new(BIO_s_mem()));
  if (!buffer || write(buffer.get()) != 1) return "";
  char* text = nullptr;
  const size_t size = BIO_get_mem_data(buffer.get(), &text);
  return {text, size};
}

}  // namespace

absl::StatusOr<Identity> Identity::FromToken(std::string_view token) {
  // The host's configuration is for another build of OpenSSL than the one that
  // tarry ships. And gRPC's threads may still be running at exit.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT,
                      nullptr);
  Identity identity;
  const Key key = DeriveKey(token);
  if (const Certificate certificate = key ? SelfSign(key.get()) : nullptr) {
    identity.private_key = Written([&](BIO* out) {
      return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0,
                                      nullptr, nullptr);
    });
    identity.certificate = Written(
        [&](BIO* out) { return PEM_write_bio_X509(out, certificate.get()); });
  }
  if (identity.private_key.empty() || identity.certificate.empty()) {
    char cause[256];
    ERR_error_string_n(ERR_get_error(), cause, sizeof(cause));
    return absl::InternalError(
        absl::StrCat("cannot make the mesh's key from its token: ", cause));
  }
  return identity;
}

}  // namespace tarry::mesh
