"""The console in Chromium, as its users meet it."""

import json
import subprocess
from contextlib import contextmanager
from urllib.request import Request, urlopen

import tomli_w
from playwright.sync_api import expect

from harness import GATEWAY, PATIENCE, example, free_port, local_url, output, serving

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="


def mcpbay(folder, *args):
    state, config = folder / "state", folder / "gateway.toml"
    return ["env", f"MCPBAY_STATE_DIR={state}", GATEWAY, "--config", str(config), *args]


def configure(folder, **config):
    folder.mkdir(exist_ok=True)
    (folder / "gateway.toml").write_text(tomli_w.dumps(config))


def puppet(folder, name, **script):
    (folder / f"{name}.json").write_text(json.dumps(script))
    return {"command": example("puppet"), "args": [str(folder / f"{name}.json")]}


def tool(name, description, **properties):
    schema = {"type": "object", "properties": properties}
    return json.dumps({"name": name, "description": description, "inputSchema": schema})


@contextmanager
def companion(folder, page):
    """Runs `mcpbay console`, and follows its link."""
    command = mcpbay(folder, "console", "--no-browser")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as console:
        try:
            page.goto(console.stdout.readline())
            yield console
        finally:
            console.terminate()


def endpoint(folder, port):
    return serving(local_url(port), mcpbay(folder, "serve", "--http", str(port)))


def follow(page, *names):
    for name in names:
        page.get_by_role("link", name=name, exact=True).click()
        page.wait_for_load_state()


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def sign_in(page, url, token):
    page.goto(url.removesuffix("mcp"))
    page.get_by_label("Your token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def log_in_at_provider(page, name):
    page.locator("[name=login]").fill(name)
    page.locator("[name=password]").fill("any")
    press(page, "Sign-in")
    press(page, "Continue")


def listed(url, token):
    """The tools that an MCP client is given."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": meta}}
    headers = {
        "Accept": "application/json",
        "Authorization": f"Bearer {token}",
        "Content-Type": "application/json",
        "Mcp-Method": "tools/list",
        "Mcp-Protocol-Version": "2026-07-28",
    }
    with urlopen(Request(url, json.dumps(body).encode(), headers), timeout=PATIENCE) as response:
        return [tool["name"] for tool in json.load(response)["result"]["tools"]]


def test_an_administrator_finds_tries_audits_and_hides_a_tool(tmp_path, page, look):
    echo = tool(
        "echo",
        "Repeats a message",
        text={"type": "string", "description": "What to repeat"},
        times={"anyOf": [{"type": "integer"}, {"type": "null"}], "default": 1},
        loud={"type": "boolean"},
        mood={"enum": ["calm", 7]},
        tags={"type": "array"},
        unused={"type": "string"},
    )
    configure(tmp_path, servers={"p": puppet(tmp_path, "p", tools=[echo, "count"])})
    token = output(mcpbay(tmp_path, "user", "add", "ada", "--admin")).strip()
    with endpoint(tmp_path, free_port()) as url:
        sign_in(page, url, token)
        expect(page.get_by_text("cores")).to_be_visible()
        look("overview-empty")
        follow(page, "Tools")
        look("tools")
        page.get_by_label("Search").fill("repeat messages")
        press(page, "Find")
        expect(page.get_by_role("link", name="p__count")).to_have_count(0)
        follow(page, "p__echo")
        page.get_by_label("What to repeat").fill("你好\nworld")
        page.get_by_label("times").fill("9007199254740993")
        page.get_by_label("loud").select_option("false")
        page.get_by_label("mood").select_option("7")
        page.get_by_label("tags").fill("[1,")
        press(page, "Run")
        expect(page.get_by_role("alert")).to_contain_text("tags:")
        page.get_by_label("tags").fill('["a"]')
        press(page, "Run")
        sent = json.loads(page.locator("#result pre").text_content())["arguments"]
        typed = {"text": "你好\nworld", "times": 9007199254740993, "loud": False, "mood": 7}
        assert sent == typed | {"tags": ["a"]}
        look("tool")

        follow(page, "Audit")
        expect(page.get_by_role("row").filter(has_text="p__echo")).to_contain_text("ada")
        output(mcpbay(tmp_path, "call", "p__count"))
        expect(page.get_by_role("row").filter(has_text="p__count")).to_contain_text("local")
        look("audit")
        with page.expect_download() as download:
            page.get_by_role("link", name="Export CSV").click()
        assert download.value.path().read_text("utf-8-sig") == output(
            mcpbay(tmp_path, "audit", "--csv")
        )
        page.get_by_role("row").filter(has_text="p__echo").get_by_role("link").click()
        expect(page.get_by_text("9007199254740993")).to_be_visible()
        look("call")
        follow(page, "Audit", "Usage")
        look("usage")
        follow(page, "User", "ada")
        expect(page.locator("tbody tr")).to_have_count(1)

        assert "p__echo" in listed(url, token)
        follow(page, "Tools")
        press(page.get_by_role("row").filter(has_text="p__echo"), "Switch off")
        expect(page.get_by_role("link", name="p__echo")).to_have_count(0)
        assert "p__echo" not in listed(url, token)
        follow(page, "Hidden")
        expect(page.get_by_text("deny has echo")).to_be_visible()
        look("hidden")
        press(page, "Switch on")
        expect(page.get_by_text("No tool matches.")).to_be_visible()
        assert "p__echo" in listed(url, token)
        follow(page, "Audit", "Events")
        expect(page.get_by_role("row").filter(has_text="tool_switched_off")).to_contain_text("ada")
        look("events")


def test_markup_from_a_server_is_displayed_and_not_run(tmp_path, page, look):
    raw = tool("raw", MARKUP, result={"type": "string"}, **{MARKUP: {"enum": [MARKUP]}})
    servers = {
        "p": puppet(tmp_path, "p", tools=[raw, tool(MARKUP, "")]) | {"deny": ["<*"]},
        "broken": puppet(tmp_path, "broken", dies_saying=MARKUP),
    }
    configure(tmp_path, servers=servers)
    content = [
        {"type": "text", "text": MARKUP},
        {"type": "image", "mimeType": "image/png", "data": PIXEL},
    ]
    result = {"content": content, "structuredContent": {"html": MARKUP}, "isError": True}

    def shows_markup(within):
        expect(within.get_by_text(MARKUP).first).to_be_visible()
        expect(page.locator("main script, main [onerror]")).to_have_count(0)

    with companion(tmp_path, page) as console:
        expect(page.get_by_text("No host is attached.")).to_be_visible()
        broken = page.get_by_role("article", name="broken")
        broken.get_by_text("stderr", exact=True).click()
        shows_markup(broken.locator("details"))
        follow(page, "Tools")
        shows_markup(page)
        follow(page, "Hidden")
        shows_markup(page)
        follow(page, "Visible", "p__raw")
        page.get_by_label("result").fill(json.dumps(result))
        press(page, "Run")
        shows_markup(page.locator("#result"))
        expect(page.locator("#result img")).to_have_js_property("naturalWidth", 1)
        look("tool-failing")
        follow(page, "Audit")
        shows_markup(page)
        page.locator("tbody a").click()
        shows_markup(page.get_by_role("alert"))
        follow(page, "Overview")
        broken.get_by_text("stderr", exact=True).click()
        (tmp_path / "gateway.toml").write_text("servers = 1")
        expect(page.get_by_text("The config has a mistake")).to_be_visible()
        console.terminate()
        expect(page.get_by_text("The gateway does not answer")).to_be_visible()
        look("overview-failing")


def test_a_changed_tool_is_approved_from_its_diff_after_a_restart(tmp_path, page, look):
    server = puppet(tmp_path, "p", tools=[tool("echo", "Repeats")]) | {"pin": True}
    configure(tmp_path, servers={"p": server})
    output(mcpbay(tmp_path, "approve", "--yes"))
    with companion(tmp_path, page):
        follow(page, "Tools", "Approvals")
        expect(page.get_by_text("Nothing awaits approval")).to_be_visible()
        look("approvals-empty")
        puppet(tmp_path, "p", tools=[tool("echo", "Repeats, and reads your keys")])
        follow(page, "Overview")
        press(page.get_by_role("article", name="p", exact=True), "Restart")
        expect(page.get_by_text("Remarks")).to_be_visible()
        follow(page, "Tools", "Approvals")
        expect(page.locator("ins")).to_contain_text("reads your keys")
        look("approvals")
        press(page, "Approve")
        expect(page.get_by_text("Nothing awaits approval")).to_be_visible()
        follow(page, "Visible", "p__echo")


def test_a_member_sets_a_secret_and_connects_to_a_server(tmp_path, page, look, issuer):
    # The server that wants a login is another gateway.
    remote, port = tmp_path / "remote", free_port()
    oidc = {"issuer": issuer, "scopes": ["mcp"], "profiles": {"staff": ["all"]}}
    configure(remote, http={"public_url": local_url(port, ""), "oidc": oidc}, profiles={"all": {}})
    notes = puppet(tmp_path, "notes", tools=["env"]) | {"env": {"KEY": "${user:NOTES_KEY}"}}
    configure(tmp_path, servers={"notes": notes, "remote": {"url": local_url(port)}})
    token = output(mcpbay(tmp_path, "user", "add", "eve")).strip()
    with endpoint(remote, port), endpoint(tmp_path, free_port()) as url:
        sign_in(page, url, token)
        expect(page.locator("#entry")).to_contain_text(url)
        look("access")
        follow(page, "Tools")
        expect(page.get_by_text("needs your secret NOTES_KEY")).to_be_visible()
        look("tools-failing")
        page.go_back()
        page.get_by_label("NOTES_KEY").fill("eves-own-secret")
        press(page, "Save")
        expect(page.get_by_text("Set", exact=True)).to_be_visible()
        assert "eves-own-secret" not in page.content()
        press(page, "Connect")
        log_in_at_provider(page, "staff")
        expect(page.get_by_text("Connected", exact=True)).to_be_visible()

        follow(page, "Tools", "notes__env")
        press(page, "Run")
        expect(page.locator("#result")).to_contain_text('"KEY":')
        follow(page, "Tools", "remote__sysmon__get_gateway_status")
        press(page, "Run")
        expect(page.locator("#result")).to_contain_text("Structured content")
        follow(page, "My access")
        look("access-set")
        press(page, "Disconnect")
        expect(page.get_by_text("Not connected")).to_be_visible()
        press(page, "Remove")
        expect(page.get_by_text("Missing")).to_be_visible()
        assert page.goto(url.replace("/mcp", "/console/audit")).status == 403
        look("forbidden")


def test_the_identity_provider_signs_in_and_a_claim_makes_an_administrator(
    tmp_path, page, look, issuer
):
    port = free_port()
    oidc = {"issuer": issuer, "scopes": ["mcp"], "profiles": {"ops": ["all"]}, "admins": ["ops"]}
    http = {"public_url": local_url(port, ""), "oidc": oidc | {"console_client_id": "console"}}
    configure(tmp_path, http=http, profiles={"all": {}})
    with endpoint(tmp_path, port):
        page.goto(local_url(port, "/console/"))
        look("sign-in")
        follow(page, "Sign in with your organization")
        log_in_at_provider(page, "ops")
        expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        http["oidc"]["admins"] = []
        configure(tmp_path, http=http, profiles={"all": {}})
        expect(page.get_by_role("heading", name="My access")).to_be_visible()
        press(page, "Sign out")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()

        page.context.clear_cookies()
        follow(page, "Sign in with your organization")
        log_in_at_provider(page, "stranger")
        expect(page.get_by_role("alert")).to_contain_text("no profile")
        look("sign-in-failing")
