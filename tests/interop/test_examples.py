"""examples/gateway.toml works as its README says."""

from clients import call, results

from harness import ROOT, example, gateway, local_url, serving


def test_the_example_servers_answer(tmp_path):
    steps = [
        call("calculator__calculate", {"left": 6, "operator": "multiply", "right": 7}),
        call("calculator__calculate", {"left": 1, "operator": "divide", "right": 0}),
        call("greeter__greet", {"name": "Ada"}),
        ["readResource", {"uri": "handbook+handbook://style"}],
        ["getPrompt", {"name": "handbook__review", "arguments": {"draft": "Utilize it."}}],
    ]
    with (
        serving(local_url(7718), [example("greeter")]),
        gateway("stdio", ROOT / "examples/gateway.toml", tmp_path) as endpoint,
    ):
        product, quotient, greeting, style, review = results(endpoint, steps)

    assert product["content"][0]["text"] == "42"
    assert quotient["isError"]
    assert greeting["content"][0]["text"] == "Hello, Ada!"
    guide, request = (message["content"] for message in review["messages"])
    assert guide["resource"] == style["contents"][0]
    assert request["text"].endswith("Utilize it.")
