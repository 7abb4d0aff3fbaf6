"""A stdio server on Python mcp 1.9.3, which exits on any method that it does not know."""

from mcp.server.fastmcp import FastMCP

server = FastMCP("问候")


@server.tool()
def greet(name: str) -> str:
    """向某人问好。"""
    return f"你好，{name}！"


server.run()
