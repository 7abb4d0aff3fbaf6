//! The load generator. Its clients check every reply, but cost so little that the gateway is what
//! limits the rate.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use memchr::memmem;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    process::{ChildStdin, ChildStdout},
};

use crate::{
    contender::Running,
    load::{Load, Setup},
    usage::{cpu_micros, memory_kib},
};

/// CPU per call in µs, calls a second, p50 and p99 in µs, and peak memory in MiB.
pub type Sample = [f64; 5];

/// A placeholder for the request's id, which also marks its arguments. Every id is this long.
const MARKER: &str = "777777777777";
/// The end of an event, followed by the end of its HTTP chunk.
const END_OF_EVENT: &[u8] = b"\n\n\r\n";

trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

enum Transport {
    Http { stream: Box<dyn Stream>, head: String },
    Stdio(ChildStdin, ChildStdout),
}

struct Client {
    transport: Transport,
    /// The stream that carries the replies over HTTP+SSE.
    events: Option<Box<dyn Stream>>,
    buffer: Vec<u8>,
    next_id: u64,
    request: Template,
    /// A response that was checked in full. Another that differs only in its markers is correct.
    verified: Option<Template>,
}

/// Text in which the marker can be changed cheaply.
struct Template {
    text: Vec<u8>,
    places: Vec<usize>,
}

impl Template {
    fn new(text: Vec<u8>, marker: &str) -> Self {
        Self { places: memmem::find_iter(&text, marker).collect(), text }
    }

    fn with(&mut self, marker: &str) -> &[u8] {
        self.places
            .iter()
            .for_each(|&at| self.text[at..at + marker.len()].copy_from_slice(marker.as_bytes()));
        &self.text
    }
}

pub async fn measure(mut gateway: Running, load: &Load, time: Duration) -> anyhow::Result<Sample> {
    let mut clients = Vec::new();
    for index in 0..load.clients {
        clients.push(Client::connect(&mut gateway, load, index as u64).await?);
    }
    let mut run = async |time| {
        let until = Instant::now() + time;
        anyhow::Ok(
            try_join_all(clients.iter_mut().map(|client| client.repeat(load, until)))
                .await?
                .concat(),
        )
    };
    run(time / 8).await?;
    let (cpu_before, began) = (gateway.total(cpu_micros), Instant::now());
    let mut latencies = run(time).await?;
    let (elapsed, cpu) = (began.elapsed().as_secs_f64(), gateway.total(cpu_micros) - cpu_before);

    latencies.sort_unstable();
    let (calls, quantile) = (latencies.len() as f64, |q: usize| {
        latencies[latencies.len() * q / 100].as_secs_f64() * 1e6
    });
    Ok([
        cpu / calls,
        calls / elapsed,
        quantile(50),
        quantile(99),
        gateway.total(|pid| memory_kib(pid, "VmHWM")) / 1024.0,
    ])
}

impl Client {
    async fn connect(gateway: &mut Running, load: &Load, index: u64) -> anyhow::Result<Self> {
        let (method, mut params) = load.request(&gateway.prefix, MARKER);
        let (mut path, mut events) = (gateway.url.path().to_owned(), None);
        if load.setup == Setup::Sse {
            let (stream, mut first) = (events.insert(dial(gateway).await?), Vec::new());
            let request = format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n");
            stream.write_all(request.as_bytes()).await?;
            read_until(stream, END_OF_EVENT, &mut first).await?;
            let address = str::from_utf8(&first)?.lines().find_map(|it| it.strip_prefix("data: "));
            path = address.context("no endpoint")?.into();
        }
        let mut head = format!(
            "POST {path} HTTP/1.1\r\nhost: {}\r\ncontent-type: application/json\r\naccept: application/json, text/event-stream\r\n{}",
            gateway.url.authority(),
            gateway.headers,
        );
        if load.is_modern {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
            head += &format!(
                "mcp-protocol-version: 2026-07-28\r\nmcp-method: {method}\r\nmcp-name: {}\r\n",
                params["name"].as_str().unwrap_or("")
            );
        }
        let transport = match gateway.pipes.take() {
            Some((input, output)) => Transport::Stdio(input, output),
            None => Transport::Http { stream: dial(gateway).await?, head },
        };
        let request = Template::new(Vec::new(), MARKER);
        let mut client = Self {
            transport,
            events,
            buffer: Vec::new(),
            next_id: (100 + index) * 1_000_000_000,
            request,
            verified: None,
        };
        if !load.is_modern {
            let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": { "name": "bench", "version": "1" } });
            client.prepare(
                json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello }),
            );
            client.exchange(MARKER).await?;
            if let Transport::Http { head, .. } = &mut client.transport {
                *head += "mcp-protocol-version: 2025-11-25\r\n";
                client.prepare(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
                client.send(MARKER).await?;
            }
        }
        client.prepare(json!({ "jsonrpc": "2.0", "id": MARKER.parse::<u64>()?, "method": method, "params": params }));
        Ok(client)
    }

    fn prepare(&mut self, message: Value) {
        let body = message.to_string();
        let text = match &self.transport {
            Transport::Http { head, .. } => {
                format!("{head}content-length: {}\r\n\r\n{body}", body.len())
            }
            Transport::Stdio(..) => body + "\n",
        };
        self.request = Template::new(text.into_bytes(), MARKER);
    }

    async fn repeat(&mut self, load: &Load, until: Instant) -> anyhow::Result<Vec<Duration>> {
        let mut latencies = Vec::new();
        while latencies.is_empty() || Instant::now() < until {
            self.next_id += 1;
            let (marker, sent) = (self.next_id.to_string(), Instant::now());
            let start = self.exchange(&marker).await?;
            latencies.push(sent.elapsed());

            let body = &self.buffer[start..];
            if self.verified.as_mut().is_some_and(|verified| verified.with(&marker) == body) {
                continue;
            }
            let text = str::from_utf8(body)?;
            let last = text
                .lines()
                .filter_map(|line| line.strip_prefix("data:"))
                .rfind(|data| data.contains('{'));
            let response: Value = serde_json::from_str(last.unwrap_or(text))
                .with_context(|| format!("{text:.300}"))?;
            ensure!(
                response["id"] == self.next_id && load.is_right(&response["result"], &marker),
                "a wrong reply: {text:.300}"
            );
            self.verified = Some(Template::new(body.to_vec(), &marker));
        }
        Ok(latencies)
    }

    /// Sends the prepared request. Returns where in the buffer the response's body starts.
    async fn exchange(&mut self, marker: &str) -> anyhow::Result<usize> {
        let start = self.send(marker).await?;
        if let Some(events) = &mut self.events {
            read_until(events, END_OF_EVENT, &mut self.buffer).await?;
        }
        Ok(start)
    }

    async fn send(&mut self, marker: &str) -> anyhow::Result<usize> {
        let (request, buffer) = (self.request.with(marker), &mut self.buffer);
        buffer.clear();
        buffer.reserve(1 << 16);
        let (stream, head) = match &mut self.transport {
            Transport::Http { stream, head } => (stream, head),
            Transport::Stdio(input, output) => {
                input.write_all(request).await?;
                return read_until(output, b"\n", buffer).await.map(|()| 0);
            }
        };
        stream.write_all(request).await?;
        stream.flush().await?;
        loop {
            ensure!(stream.read_buf(buffer).await? > 0, "the gateway hung up");
            let mut headers = [httparse::EMPTY_HEADER; 32];
            let mut response = httparse::Response::new(&mut headers);
            let httparse::Status::Complete(start) = response.parse(buffer)? else { continue };
            let length =
                header(response.headers, "content-length").map(str::parse::<usize>).transpose()?;
            if length
                .map_or(!buffer.ends_with(b"\r\n0\r\n\r\n"), |length| buffer.len() < start + length)
            {
                continue;
            }
            if let Some(id) = header(response.headers, "mcp-session-id")
                .filter(|_| !head.contains("mcp-session-id"))
            {
                *head += &format!("mcp-session-id: {id}\r\n");
            }
            if length.is_some() {
                return Ok(start);
            }
            *buffer = dechunk(&buffer[start..]).context("a broken chunk")?;
            return Ok(0);
        }
    }
}

async fn dial(gateway: &Running) -> anyhow::Result<Box<dyn Stream>> {
    let stream = TcpStream::connect(gateway.url.authority()).await?;
    stream.set_nodelay(true)?;
    Ok(match &gateway.secure {
        Some(secure) => Box::new(secure.tls.connect("localhost".try_into()?, stream).await?),
        None => Box::new(stream),
    })
}

async fn read_until(
    input: &mut (impl AsyncRead + Unpin),
    end: &[u8],
    buffer: &mut Vec<u8>,
) -> anyhow::Result<()> {
    while !buffer.ends_with(end) {
        ensure!(input.read_buf(buffer).await? > 0, "the gateway ended");
    }
    Ok(())
}

fn dechunk(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    while let httparse::Status::Complete((start, size @ 1..)) =
        httparse::parse_chunk_size(rest).ok()?
    {
        let (chunk, after) = rest[start..].split_at_checked(size as usize)?;
        body.extend_from_slice(chunk);
        rest = after.get(2..)?;
    }
    Some(body)
}

pub fn header<'h>(headers: &[httparse::Header<'h>], name: &str) -> Option<&'h str> {
    str::from_utf8(headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?.value).ok()
}
