//! The system monitor's MCP server and its tools.

use std::{
    fmt::Display,
    num::NonZeroUsize,
    sync::{Arc, LazyLock},
};

use futures_util::future::BoxFuture;
use rmcp::{
    ServerHandler,
    handler::server::{router::tool::ToolRouter, wrapper::Parameters},
    model::{CallToolResult, ContentBlock, ToolAnnotations},
    tool, tool_handler, tool_router,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    cpu::CpuStatus,
    disk::DiskStatus,
    gateway::{GatewayReport, GatewayStatus},
    gpu::GpuStatus,
    memory::MemoryStatus,
    monitor::Monitor,
    network::NetworkStatus,
    overview::Overview,
    process::{SortBy, TopProcesses},
    schema,
    system::SystemStatus,
};

const MAX_PROCESSES: usize = 100;

static ALL_TOOLS: LazyLock<ToolRouter<Sysmon>> = LazyLock::new(|| {
    let mut tools = Sysmon::tool_router();
    for tool in tools.map.values_mut() {
        tool.attr.annotations = Some(ToolAnnotations::new().read_only(true).open_world(false));
    }
    tools
});

static TOOLS_WITHOUT_PROCESSES: LazyLock<ToolRouter<Sysmon>> =
    LazyLock::new(|| ALL_TOOLS.clone().with_disabled("get_top_processes"));

/// The caller that a [`Sysmon`] serves, and what that caller may see.
#[derive(Clone)]
pub(crate) struct Viewer {
    /// Whether the caller may see processes. If not, `get_top_processes` does not exist and no
    /// result names a process.
    pub sees_processes: bool,
    /// Returns the gateway's status as this caller may see it.
    pub gateway: Arc<dyn Fn() -> BoxFuture<'static, GatewayStatus> + Send + Sync>,
}

/// The system monitor's MCP server, for one viewer.
#[derive(Clone)]
pub(crate) struct Sysmon {
    monitor: Arc<Monitor>,
    viewer: Viewer,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Ranking {
    sort_by: SortBy,
    /// How many processes to list.
    #[schemars(range(max = MAX_PROCESSES))]
    limit: NonZeroUsize,
}

impl Default for Ranking {
    fn default() -> Self {
        Self { sort_by: SortBy::Cpu, limit: const { NonZeroUsize::new(10).unwrap() } }
    }
}

#[tool_router]
impl Sysmon {
    pub(crate) fn new(monitor: Arc<Monitor>, viewer: Viewer) -> Self {
        Self { monitor, viewer }
    }

    #[tool(
        title = "System overview",
        description = "Start here when asked whether this computer is slow or struggling, and why. \
            Says what stands out, then CPU, memory, disks, network and GPU in brief. \
            Samples for 0.2 s.",
        output_schema = schema::output::<Overview>()
    )]
    async fn get_system_overview(&self) -> CallToolResult {
        reply(Overview::of(self.monitor.sample(), self.viewer.sees_processes).await)
    }

    #[tool(
        title = "CPU status",
        description = "Use for how busy the processor is or which one it is: total and per-core \
            use, model, physical and logical cores, frequency, load average and a container's \
            CPU limit. Samples for 0.2 s.",
        output_schema = schema::output::<CpuStatus>()
    )]
    async fn get_cpu_status(&self) -> CallToolResult {
        reply(self.system().await.as_ref().map(|system| &system.cpu))
    }

    #[tool(
        title = "Memory status",
        description = "Use for how much memory (RAM) is used or free: total, used and available \
            memory, swap, a container's memory limit, and slots and module speed where the \
            platform tells. Samples for 0.2 s.",
        output_schema = schema::output::<MemoryStatus>()
    )]
    async fn get_memory_status(&self) -> CallToolResult {
        reply(self.system().await.as_ref().map(|system| &system.memory))
    }

    #[tool(
        title = "Disk status",
        description = "Use for how much storage is left or whether a drive is busy: each volume's \
            total, used and free disk space, and its read and write rates. Samples for 0.2 s.",
        output_schema = schema::output::<DiskStatus>()
    )]
    async fn get_disk_status(&self) -> CallToolResult {
        reply(self.monitor.sample().disks.get().await)
    }

    #[tool(
        title = "Network status",
        description = "Use for how much is being downloaded or uploaded right now: each network \
            interface's state, receive and send rates, totals and errors. Not a speed test. \
            Samples for 0.2 s.",
        output_schema = schema::output::<NetworkStatus>()
    )]
    async fn get_network_status(&self) -> CallToolResult {
        reply(self.system().await.as_ref().map(|system| &system.network))
    }

    #[tool(
        title = "GPU status",
        description = "Use for which graphics cards there are and how busy they are: model, and \
            where the driver tells, use, video memory (VRAM), temperature, power and processes. \
            Samples for 0.2 s, or longer if the driver must wake up.",
        output_schema = schema::output::<GpuStatus>()
    )]
    async fn get_gpu_status(&self) -> CallToolResult {
        let sample = self.monitor.sample();
        let system = sample.system.get().await.filter(|_| self.viewer.sees_processes);
        let processes = system.as_ref().map(|system| &system.processes);
        reply(sample.gpus.get().await.map(|gpus| gpus.with_processes(processes)))
    }

    #[tool(
        title = "Top processes",
        description = "Use to find which programs take the most CPU or memory, as a task manager \
            shows. Gives names and ids, never command lines. Samples for 0.2 s.",
        input_schema = schema::input::<Ranking>(),
        output_schema = schema::output::<TopProcesses>()
    )]
    async fn get_top_processes(&self, Parameters(ranking): Parameters<Ranking>) -> CallToolResult {
        let limit = ranking.limit.get().min(MAX_PROCESSES);
        reply(self.system().await.map(|system| system.processes.top(ranking.sort_by, limit)))
    }

    #[tool(
        title = "Gateway status",
        description = "Use when a tool is missing or keeps failing. Gives any mistake in the MCP \
            gateway's config and, for each server behind it, its state, last error, restarts, \
            withheld tools, CPU and memory. Samples for up to 0.2 s.",
        output_schema = schema::output::<GatewayReport>()
    )]
    async fn get_gateway_status(&self) -> CallToolResult {
        reply(Some(GatewayReport::of((self.viewer.gateway)().await, &self.monitor).await))
    }

    async fn system(&self) -> Option<Arc<SystemStatus>> {
        self.monitor.sample().system.get().await
    }

    fn tools(&self) -> &'static ToolRouter<Self> {
        if self.viewer.sees_processes { &ALL_TOOLS } else { &TOOLS_WITHOUT_PROCESSES }
    }
}

#[tool_handler(router = self.tools(), name = "sysmon")]
impl ServerHandler for Sysmon {}

/// Builds a result with the report as both text and structured content, because some hosts give the
/// model only one of them.
fn reply(report: Option<impl Display + Serialize>) -> CallToolResult {
    let Some(report) = report else {
        let text = "Not available: the operating system did not answer.";
        return CallToolResult::error(vec![ContentBlock::text(text)]);
    };
    let mut result =
        CallToolResult::success(vec![ContentBlock::text(report.to_string().trim_end())]);
    result.structured_content = Some(serde_json::json!(report));
    result
}
