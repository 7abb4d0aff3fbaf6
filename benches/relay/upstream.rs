//! A server that costs almost nothing, because it serializes its results in advance.

use std::{
    collections::HashMap,
    io::{BufRead, Write},
    sync::Arc,
};

use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::load;

#[derive(clap::Args)]
pub struct Upstream {
    port: Option<u16>,
    #[arg(long, default_value_t = 8)]
    tools: usize,
    /// Multiplies its payloads
    #[arg(long, default_value_t = 1)]
    times: usize,
}

struct Results {
    written: HashMap<&'static str, String>,
    progress_reports: usize,
}

#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: &'a str,
    #[serde(default)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Params<'a> {
    name: &'a str,
    arguments: Arguments<'a>,
    _meta: HashMap<&'a str, &'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments<'a> {
    text: &'a str,
}

pub async fn serve(upstream: Upstream) -> anyhow::Result<()> {
    let results = Arc::new(Results::new(&upstream));
    let Some(port) = upstream.port else { return serve_pipe(&results) };
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    loop {
        tokio::spawn(serve_connection(listener.accept().await?.0, results.clone()));
    }
}

fn serve_pipe(results: &Results) -> anyhow::Result<()> {
    let mut input = std::io::BufReader::with_capacity(1 << 16, std::io::stdin());
    // Unlike stdout, a file does not look for line breaks in all that is written to it.
    let mut output = std::fs::File::options().write(true).open("/dev/stdout")?;
    let (mut line, mut out) = (Vec::new(), Vec::new());
    while input.read_until(b'\n', &mut line)? > 0 {
        results.answer(&serde_json::from_slice(&line)?, &mut out)?;
        line.clear();
        if input.buffer().is_empty() {
            output.write_all(&out)?;
            out.clear();
        }
    }
    Ok(())
}

async fn serve_connection(mut stream: TcpStream, results: Arc<Results>) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let mut buffer = Vec::with_capacity(4096);
    while stream.read_buf(&mut buffer).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut head = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(start) = head.parse(&buffer)? else { continue };
        let length =
            crate::driver::header(head.headers, "content-length").map_or(Ok(0), str::parse)?;
        let Some(body) = buffer.get(start..start + length) else { continue };

        let (mut status, mut kind, mut reply) =
            ("405 Method Not Allowed", "application/json", Vec::new());
        if head.method == Some("POST") {
            let request: Request = serde_json::from_slice(body)?;
            results.answer(&request, &mut reply)?;
            status = if reply.is_empty() { "202 Accepted" } else { "200 OK" };
            if request.params.name == "streamed" {
                (kind, reply) =
                    ("text/event-stream", [b"event: message\ndata: ", &*reply, b"\n"].concat());
            }
        }
        let head = format!(
            "HTTP/1.1 {status}\r\ncontent-type: {kind}\r\ncontent-length: {}\r\n\r\n",
            reply.len()
        );
        stream.write_all(&[head.as_bytes(), &reply].concat()).await?;
        buffer.clear();
    }
    Ok(())
}

impl Results {
    fn new(&Upstream { port, tools, times }: &Upstream) -> Self {
        let has_resources = port.is_none();
        let capabilities = if has_resources {
            json!({ "tools": {}, "resources": {} })
        } else {
            json!({ "tools": {} })
        };
        let fixed = [
            (
                "initialize",
                json!({ "protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": { "name": "upstream", "version": "1" } }),
            ),
            (
                "server/discover",
                json!({ "supportedVersions": ["2026-07-28"], "capabilities": capabilities }),
            ),
            ("tools/list", load::tools(tools)),
            ("prompts/list", json!({ "prompts": [] })),
            ("resources/list", json!({ "resources": [{ "name": "text", "uri": "bench:text" }] })),
            ("resources/templates/list", json!({ "resourceTemplates": [] })),
            ("resources/read", load::result_of("read", "", times)),
        ];
        let calls = ["text", "image", "rows"].map(|tool| (tool, load::result_of(tool, "", times)));
        let written = fixed.into_iter().chain(calls).map(|(key, result)| (key, result.to_string()));
        Self { written: written.collect(), progress_reports: 100 * times }
    }

    fn answer(
        &self,
        Request { id, method, params }: &Request,
        out: &mut Vec<u8>,
    ) -> std::io::Result<()> {
        let Some(id) = id else { return Ok(()) };
        if let Some(token) = params._meta.get("progressToken").filter(|_| params.name == "progress")
        {
            for step in 1..=self.progress_reports {
                writeln!(
                    out,
                    r#"{{"jsonrpc":"2.0","method":"notifications/progress","params":{{"progressToken":{token},"progress":{step}}}}}"#
                )?;
            }
        }
        write!(out, r#"{{"jsonrpc":"2.0","id":{id},"#)?;
        match (self.written.get(method).or(self.written.get(params.name)), *method) {
            (Some(result), _) => writeln!(out, r#""result":{result}}}"#),
            (None, "tools/call") => writeln!(
                out,
                r#""result":{{"content":[{{"type":"text","text":"{}"}}]}}}}"#,
                params.arguments.text
            ),
            (None, "ping") => writeln!(out, r#""result":{{}}}}"#),
            (None, _) => {
                writeln!(out, r#""error":{{"code":-32601,"message":"Method not found"}}}}"#)
            }
        }
    }
}
