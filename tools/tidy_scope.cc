// A plugin that keeps clang-tidy out of the dependencies' headers. It would
// otherwise run every check over all of MLIR for each file, only to discard
// what it found there.

#include <memory>
#include <string>
#include <vector>

#include "clang/AST/ASTConsumer.h"
#include "clang/AST/ASTContext.h"
#include "clang/Basic/SourceManager.h"
#include "clang/Frontend/FrontendPluginRegistry.h"

namespace tarry {
namespace {

class NarrowScope : public clang::ASTConsumer {
 public:
  void HandleTranslationUnit(clang::ASTContext& context) override {
    std::vector<clang::Decl*> ours;
    // Leaves the precompiled header unread.
    for (clang::Decl* decl : context.getTranslationUnitDecl()->noload_decls()) {
      if (!context.getSourceManager().isInSystemHeader(decl->getLocation())) {
        ours.push_back(decl);
      }
    }
    context.setTraversalScope(ours);
  }
};

class Plugin : public clang::PluginASTAction {
 public:
  ActionType getActionType() override { return AddBeforeMainAction; }

  bool ParseArgs(const clang::CompilerInstance&,
                 const std::vector<std::string>&) override {
    return true;
  }

  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(
      clang::CompilerInstance&, llvm::StringRef) override {
    return std::make_unique<NarrowScope>();
  }
};

const clang::FrontendPluginRegistry::Add<Plugin> kRegistration(
    "tarry-scope", "Visits only the project's declarations");

}  // namespace
}  // namespace tarry
