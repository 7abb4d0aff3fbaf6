"""A FastMCP server over HTTP, on the port given as the argument."""

import sys

from fastmcp import FastMCP

server = FastMCP("adder")


@server.tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


server.run("http", host="127.0.0.1", port=int(sys.argv[1]), show_banner=False)
