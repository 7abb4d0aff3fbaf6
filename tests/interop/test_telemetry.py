"""Prometheus's own parser reads the metrics, and an OTLP receiver gets linked spans."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import urlopen

from clients import call, results
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness import example, gateway, local_url, mount, write_config

TRACE = "0af7651916cd43dd8448eb211c80319c"
CALLERS_SPAN = "b7ad6b7169203331"


def puppet_config(folder, name):
    script = folder / "script.json"
    script.write_text("{}")
    return write_config(folder, {name: mount([example("puppet"), str(script)], prefix="p")})


def test_prometheus_reads_the_metrics(tmp_path):
    name = 'odd "name" \\ 天气'
    with gateway("http", puppet_config(tmp_path, name), tmp_path) as url:
        results(url, [call("p__count", {})] * 3)
        page = urlopen(url.replace("/mcp", "/metrics")).read().decode()

    samples = [s for family in text_string_to_metric_families(page) for s in family.samples]
    counts = [s for s in samples if s.name == "mcpbay_call_duration_seconds_count"]
    assert [(s.labels, s.value) for s in counts] == [({"server": name, "outcome": "ok"}, 3)]


def test_a_trace_runs_from_the_caller_through_the_gateway_to_the_server(tmp_path, monkeypatch):
    spans = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                spans.extend(span for scope in resource.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    meta = {"traceparent": f"00-{TRACE}-{CALLERS_SPAN}-01"}
    step = ["callTool", {"name": "p__echo", "arguments": {"q": "private"}, "_meta": meta}]
    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", local_url(receiver.server_port, ""))
        with gateway("http", puppet_config(tmp_path, "p"), tmp_path) as url:
            [echo] = results(url, [step])
        receiver.shutdown()

    [span] = spans
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, CALLERS_SPAN)
    seen_by_server = json.loads(echo["content"][0]["text"])["_meta"]["traceparent"]
    assert seen_by_server == f"00-{TRACE}-{span.span_id.hex()}-01"
    attributes = {pair.key: pair.value.string_value for pair in span.attributes}
    assert (attributes["gen_ai.tool.name"], attributes["mcpbay.outcome"]) == ("p__echo", "ok")
    assert "private" not in str(span)
