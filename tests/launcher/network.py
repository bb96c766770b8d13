"""A network namespace with no way out: mpirun and charmrun listen on every address."""

import socket
import subprocess
import sys

# A socket stays in the namespace that made it, so the holder makes them for the test's process.
HOLDER = """
import fcntl, socket, struct
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
channel = socket.socket(fileno=0)
while channel.recv(1):
    with socket.socket() as made:
        socket.send_fds(channel, [b"."], [made.fileno()])
"""


class Network:
    def __init__(self) -> None:
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._holder = subprocess.Popen(
                ["unshare", "--map-root-user", "--net", sys.executable, "-ISc", HOLDER],
                stdin=theirs,
            )
        self.socket().close()
        target = f"--target={self._holder.pid}"
        self.enter = ["nsenter", target, "--user", "--net", "--preserve-credentials"]
        # Some MPIs never use loopback. Both ends of this link stay in the namespace.
        link = (
            "link add eth0 type veth peer name far\nlink set far up\n"
            "address add 192.0.2.1/24 dev eth0\nlink set eth0 up\n"
        )
        subprocess.run([*self.enter, "ip", "-batch", "-"], input=link, text=True, check=True)

    def socket(self) -> socket.socket:
        self._channel.send(b".")
        _, (descriptor,), _, _ = socket.recv_fds(self._channel, 1, 1)
        return socket.socket(fileno=descriptor)

    def close(self) -> None:
        self._channel.close()
        self._holder.wait()
