//! The system monitor behind the gateway. Its readings are tested in `src/sysmon/tests.rs`.

use crate::support::Sandbox;

#[tokio::test]
async fn its_tools_are_among_those_that_nobody_called() {
    let sandbox = Sandbox::new();
    sandbox.configure("[sysmon]");
    assert!(sandbox.run(&["audit", "stats"]).await.stdout.contains("sysmon__get_cpu_status"));
}
