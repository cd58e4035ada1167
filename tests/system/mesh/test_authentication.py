"""Nobody without the token can join a mesh, pose as its service, or learn how to."""

import base64
import contextlib
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import jobs
import pytest
import tarry

TOKEN = "correct horse battery staple"
MESSAGE = "a value that passes through the service"


def endpoint(address):
    host, _, port = address.rpartition(":")
    return host, int(port)


def exchange():
    return tarry._distributed.mesh.gather("key", MESSAGE)


def assert_reveals_nothing(traffic):
    assert traffic
    for secret in (TOKEN, TOKEN.encode().hex(), base64.b64encode(TOKEN.encode()).decode()[:20], MESSAGE, "PyTorch"):
        assert secret.encode() not in traffic


@pytest.fixture
def job(tmp_path):
    with jobs.Job(tmp_path, TARRY_MESH_TOKEN=TOKEN) as job:
        yield job


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(jobs.HANG_SECONDS)
        yield listener


def address_of(listener):
    return f"127.0.0.1:{listener.getsockname()[1]}"


def strangers_context(protocol, directory):
    """Has a certificate with the name of the mesh's, and accepts any peer."""
    pem = directory / "stranger.pem"
    request = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=tarry mesh"]
    subprocess.run([*request, "-keyout", pem, "-out", pem], check=True, capture_output=True)
    context = ssl.SSLContext(protocol)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    context.load_cert_chain(pem)
    return context


def start_service(job):
    service = job.enter_context(subprocess.Popen(["tarry", "mesh"], env=job.variables, stdout=subprocess.PIPE))
    job.callback(service.kill)
    assert b"serving" in service.stdout.readline()


def connect(job):
    return socket.create_connection(endpoint(job.variables["TARRY_MESH"]), jobs.HANG_SECONDS)


def assert_replay_takes_no_seat(job, traffic):
    """A replayed handshake must not join, or the real process of that index would be rejected as a duplicate."""
    start_service(job)
    with connect(job) as connection, contextlib.suppress(ConnectionError):
        connection.sendall(traffic)
        connection.shutdown(socket.SHUT_WR)
        while connection.recv(4096):
            pass
    job.processes.clear()
    job.start_all(exchange)
    assert job.values() == [[MESSAGE] * 2] * 2


def test_a_listener_on_the_port_learns_nothing(job, listener):
    job.start(1, exchange, TARRY_MESH=address_of(listener))
    traffic = b""
    with listener.accept()[0] as connection, contextlib.suppress(ConnectionError):
        # The first frame of a gRPC server without TLS, after which such a client would send its call.
        connection.sendall(bytes([0, 0, 0, 4, 0, 0, 0, 0, 0]))
        while data := connection.recv(4096):
            traffic += data
    assert "it is another program, or an older version of tarry" in job.outcome(0).error
    assert_reveals_nothing(traffic)
    assert_replay_takes_no_seat(job, traffic)


def test_a_false_service_is_not_even_shown_a_certificate(job, listener):
    context, received = strangers_context(ssl.PROTOCOL_TLS_SERVER, job.directory), []
    context.verify_mode = ssl.CERT_OPTIONAL
    context._msg_callback = lambda _, way, version, kind, name, data: way == "read" and received.append(name)
    job.start(1, exchange, TARRY_MESH=address_of(listener))
    with listener.accept()[0] as connection, pytest.raises((ssl.SSLError, ConnectionError)):
        context.wrap_socket(connection, server_side=True)
    assert ssl._TLSMessageType.CLIENT_HELLO in received and ssl._TLSMessageType.CERTIFICATE not in received
    assert "another token" in job.outcome(0).error


def test_an_eavesdropper_learns_nothing(job, listener):
    def relay(source, target):
        traffic = b""
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                traffic += data
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)
        return traffic

    start_service(job)
    job.start(0, exchange)
    job.start(1, exchange, TARRY_MESH=address_of(listener))
    with listener.accept()[0] as member, connect(job) as service, ThreadPoolExecutor() as threads:
        sent, received = threads.map(relay, (member, service), (service, member))
    assert job.values() == [[MESSAGE] * 2] * 2
    assert_reveals_nothing(sent + received)
    with jobs.Job(job.directory, TARRY_MESH_TOKEN=TOKEN) as next_job:
        assert_replay_takes_no_seat(next_job, sent)


def test_the_service_refuses_a_caller_that_trusts_anything(job):
    start_service(job)
    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous.check_hostname, anonymous.verify_mode = False, ssl.CERT_NONE
    anonymous.set_alpn_protocols(["h2"])
    for context in (anonymous, strangers_context(ssl.PROTOCOL_TLS_CLIENT, job.directory)):
        with context.wrap_socket(connect(job)) as connection:
            certificate = connection.getpeercert(binary_form=True)
            # A server that accepts a caller begins by sending its settings.
            with contextlib.suppress(ssl.SSLError, ConnectionError):
                assert connection.recv(1) == b""

    # No host's clock is outside these dates.
    dates = subprocess.check_output(["openssl", "x509", "-inform", "der", "-noout", "-dates"], input=certificate)
    assert b"1960 GMT" in dates and b"9999 GMT" in dates
    anonymous.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises((ssl.SSLError, ConnectionError)):
        anonymous.wrap_socket(connect(job))
