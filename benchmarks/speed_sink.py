"""An SMTP server that accepts everything and keeps nothing: python speed_sink.py PORT

Each connection has a process. Postfix's smtp-sink has one for all, so a large message there would
hold up the small ones, and the delay would be charged to filterd.
"""

import socket
import socketserver
import sys

EXTENSIONS = b"250-sink\r\n250-PIPELINING\r\n250-8BITMIME\r\n250 XFORWARD NAME ADDR\r\n"
END = b"\r\n.\r\n"


class Session(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.wfile.write(b"220 sink\r\n")
        while (verb := self.rfile.readline()[:4].upper()) not in (b"", b"QUIT"):
            if verb == b"DATA":
                self.wfile.write(b"354 Go on\r\n")
                tail = b"\r\n"
                while tail != END and (piece := self.rfile.read1(1 << 20)):
                    tail = (tail + piece[-len(END) :])[-len(END) :]
            self.wfile.write(EXTENSIONS if verb == b"EHLO" else b"250 Ok\r\n")


class Server(socketserver.ForkingTCPServer):
    allow_reuse_address = True
    request_queue_size = socket.SOMAXCONN
    max_children = 10_000


if __name__ == "__main__":
    Server(("127.0.0.1", int(sys.argv[1])), Session).serve_forever()
