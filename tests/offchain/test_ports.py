import socket

from tidegate.devnet.processes import HOST, free_ports


def test_a_free_port_goes_to_no_one_else_before_its_server_starts():
    ports = set(free_ports(100))
    assert len(ports) == 100
    for _ in range(2000):
        with socket.create_server((HOST, 0)) as other:
            assert other.getsockname()[1] not in ports
    for port in ports:
        socket.create_server((HOST, port)).close()
