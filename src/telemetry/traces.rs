//! Creates an OpenTelemetry span for each call, between the caller's span and the server's.
//!
//! Tracing is configured by the standard `OTEL_*` environment variables. It is off if they name no
//! endpoint, or if they disable it.

use std::{collections::HashMap, env, time::Duration};

use axum::http::{Request, Response};
use bytes::Bytes;
use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{SpanKind, Status, TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{SdkTracer, SdkTracerProvider},
};
use tokio::runtime::Handle;

use crate::wire::{Method, Object, meta};

const NAME: &str = env!("CARGO_PKG_NAME");
const ENDPOINTS: [&str; 2] = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"];
const DISABLED: &str = "OTEL_SDK_DISABLED";
const EXPORTERS: &str = "OTEL_TRACES_EXPORTER";
/// Exporters that are not supported. Choosing only these turns the OTLP export off.
const OTHER_EXPORTERS: [&str; 4] = ["zipkin", "console", "logging", "otlp/stdout"];
const CONTEXT_KEYS: [&str; 2] = ["traceparent", "tracestate"];
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

/// The span of one call. It ends when it is dropped, so a cancelled call has a span too.
pub(crate) struct CallSpan(Context);

impl Traces {
    pub(crate) fn from_environment() -> Option<Self> {
        ENDPOINTS.into_iter().find(|name| env::var_os(name).is_some_and(|url| !url.is_empty()))?;
        if is_turned_off() {
            return None;
        }
        Self::new().inspect_err(|error| tracing::error!("traces are off: {error:#}")).ok()
    }

    fn new() -> anyhow::Result<Self> {
        let client = reqwest::Client::builder().timeout(Duration::from_secs(10)).build()?;
        let exporter = SpanExporter::builder()
            .with_http()
            .with_http_client(ExportClient { client, runtime: Handle::current() })
            .build()?;
        let resource = Resource::builder()
            .with_service_name(env::var("OTEL_SERVICE_NAME").unwrap_or(NAME.into()));
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(exporter)
            .with_resource(resource.build())
            .build();
        Ok(Self { tracer: provider.tracer(NAME), provider })
    }

    /// Starts a span in the trace that `params` name, and writes it into `params` as the parent for
    /// the server.
    pub(crate) fn begin(&self, method: &Method, params: &mut Object) -> CallSpan {
        let given = params.object(meta::META).unwrap_or_default();
        let entry = |key: &str| Some((key.to_owned(), given.text(key)?.into_owned()));
        let mut carrier: HashMap<_, _> = CONTEXT_KEYS.into_iter().filter_map(entry).collect();
        let propagator = TraceContextPropagator::new();
        let parent = propagator.extract_with_context(&Context::new(), &carrier);
        let span = self.tracer.span_builder(method.to_string()).with_kind(SpanKind::Server);
        let span = span.with_attributes([KeyValue::new("mcp.method.name", method.to_string())]);
        let context = parent.with_span(span.start_with_context(&self.tracer, &parent));

        propagator.inject_context(&context, &mut carrier);
        carrier.retain(|_, value| !value.is_empty());
        meta::edit(params, |meta| carrier.iter().for_each(|(key, value)| meta.set(key, &**value)));
        CallSpan(context)
    }

    /// Sends the spans that are still waiting.
    pub(crate) async fn close(&self) {
        let provider = self.provider.clone();
        let flush = move || provider.shutdown_with_timeout(FLUSH_TIMEOUT);
        let _ = tokio::task::spawn_blocking(flush).await;
    }
}

/// Whether the environment disables tracing. As the OpenTelemetry specification requires, values
/// are case-insensitive, and an empty or unknown value is ignored.
fn is_turned_off() -> bool {
    let setting = |name| env::var(name).unwrap_or_default().trim().to_lowercase();
    let ignore = |name| tracing::warn!("the value of {name} is not known, and is ignored");
    match setting(DISABLED).as_str() {
        "true" => return true,
        "false" | "" => {}
        _ => ignore(DISABLED),
    }
    let exporters = setting(EXPORTERS);
    let has = |names: &[&str]| exporters.split(',').any(|name| names.contains(&name.trim()));
    if has(&["none"]) || has(&OTHER_EXPORTERS) && !has(&["otlp"]) {
        return true;
    }
    if !has(&["otlp", ""]) {
        ignore(EXPORTERS);
    }
    false
}

impl CallSpan {
    /// Ends the span. Arguments and results are never added to it, because they may be private.
    pub(crate) fn end(self, attributes: [(&'static str, &str); 4], has_failed: bool) {
        let span = self.0.span();
        span.set_attributes(attributes.map(|(key, value)| KeyValue::new(key, value.to_owned())));
        if has_failed {
            span.set_status(Status::error(""));
        }
    }
}

/// Returns the id of the trace that a request belongs to.
pub(crate) fn trace_id(params: &Object) -> Option<String> {
    let meta = params.object(meta::META)?;
    let id = meta.text("traceparent")?.split('-').nth(1)?.to_owned();
    (id.len() == 32 && id.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(id)
}

/// The exporter's HTTP client. The exporter has its own thread, so requests are run on the
/// gateway's runtime.
#[derive(Debug)]
struct ExportClient {
    client: reqwest::Client,
    runtime: Handle,
}

#[async_trait::async_trait]
impl HttpClient for ExportClient {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (client, request) = (self.client.clone(), request.try_into()?);
        let sending = self.runtime.spawn(async move {
            let response = client.execute(request).await?;
            Ok(Response::builder().status(response.status()).body(response.bytes().await?)?)
        });
        sending.await?
    }
}
