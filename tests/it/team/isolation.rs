//! Nothing of one user's reaches another.

use super::*;

const BATCHING: &str = "2025-03-26";

fn full_script() -> Value {
    json!({ "probe": "modern", "prompts": ["greet"], "resources": ["memo:a"], "templates": ["memo:t/{x}"] })
}

/// What `subscriptions/listen` accepts of this one subject.
async fn granted(client: &Client, kind: &str, subject: &Value) -> Value {
    let filter = json!({ "notifications": { kind: [subject] } });
    tokio::select! {
        () = client.send(client.compose("subscriptions/listen", filter)) => panic!("it ended"),
        mut accepted = client.event() => accepted["params"]["notifications"][kind].take(),
    }
}

#[tokio::test]
async fn a_second_user_gets_nothing_of_what_the_first_can_see() {
    let sandbox = Sandbox::new();
    let servers = sandbox.puppet("p", full_script()) + &sandbox.puppet("q", json!({}));
    let profiles = "[profiles.all]\n[profiles.little]\nallow = ['q__pid']\n";
    let users = account("ada", "profiles = ['all']") + &account("eve", "profiles = ['little']");
    sandbox.configure(&(servers + profiles + &users));
    let endpoint = sandbox.http().await;
    let ada = endpoint.client(holding("ada", LEGACY)).await;
    let uri =
        ada.request("resources/list", json!({})).await["result"]["resources"][0]["uri"].take();
    let argument = json!({ "name": "x", "value": "" });
    let attempts = [
        ("tools/call", json!({ "name": "p__count" })),
        ("prompts/get", json!({ "name": "p__greet" })),
        ("resources/read", json!({ "uri": uri })),
        ("resources/read", json!({ "uri": "memo:a" })),
        ("resources/read", json!({ "uri": "memo:t/1" })),
        ("resources/subscribe", json!({ "uri": uri })),
        (
            "completion/complete",
            json!({ "ref": { "type": "ref/prompt", "name": "p__greet" }, "argument": argument }),
        ),
        (
            "completion/complete",
            json!({ "ref": { "type": "ref/resource", "uri": uri }, "argument": argument }),
        ),
    ];
    for (method, params) in &attempts {
        assert!(!is_refused(&ada.request(method, params.clone()).await), "{method} {params}");
    }
    let heard = || attempts.each_ref().map(|(method, _)| sandbox.received("p", method).len());
    let before = heard();

    assert_eq!(knock(&endpoint.url("/mcp/all"), "eve").await, 404);
    for (path, revision) in
        [("/mcp", MODERN), ("/mcp", LEGACY), ("/mcp", BATCHING), ("/sse", LEGACY)]
    {
        let eve = Client::http(&endpoint.url(path), holding("eve", revision)).await;
        assert_eq!(eve.tools().await, ["q__pid"]);
        for (method, key) in [
            ("prompts/list", "prompts"),
            ("resources/list", "resources"),
            ("resources/templates/list", "resourceTemplates"),
        ] {
            assert_eq!(eve.request(method, json!({})).await["result"][key], json!([]));
        }
        for (method, params) in &attempts {
            let request = eve.compose(method, params.clone());
            let response = if revision == BATCHING {
                let batch = eve.http_request(Method::POST).body(json!([request]).to_string());
                batch.send().await.unwrap().json::<Value>().await.unwrap()[0].take()
            } else {
                serde_json::from_str(&eve.exchange(request).await).unwrap()
            };
            assert!(is_refused(&response), "{revision} {method} {params}: {response}");
        }
    }
    let eve = endpoint.client(holding("eve", MODERN)).await;
    assert_eq!(granted(&eve, "resourceSubscriptions", &uri).await, json!([]));
    assert_eq!(heard(), before);
}

#[tokio::test]
async fn a_second_user_with_the_same_profile_cannot_take_over_a_session_question_or_task() {
    let sandbox = Sandbox::new();
    let servers =
        sandbox.puppet("p", full_script()) + "scope = 'shared'\nprotocol = '2026-07-28'\n";
    let servers =
        servers + &sandbox.puppet("old", json!({})) + &sandbox.puppet("new", full_script());
    sandbox.configure(&(servers + &account("ada", "") + &account("eve", "")));
    let endpoint = sandbox.http().await;
    let (ada, eve) = tokio::join!(
        endpoint.client(holding("ada", MODERN)),
        endpoint.client(holding("eve", MODERN))
    );

    let task = json!({ "resultType": "task", "taskId": "t1", "status": "working" }).to_string();
    let task = ada.call("p__raw", json!({ "result": task })).await["result"]["taskId"].take();
    let mut attempts = Vec::from(
        ["tasks/get", "tasks/update", "tasks/cancel"]
            .map(|method| (method, json!({ "taskId": task }))),
    );
    for tool in ["new__ask", "old__ask"] {
        let state = ada.call(tool, json!({ "text": "?" })).await["result"]["requestState"].take();
        let answer = json!({ "action": "accept", "content": {} });
        let answers = json!({ "q": answer, "question": answer });
        attempts.push(("tools/call", json!({ "name": tool, "arguments": { "text": "?" }, "requestState": state, "inputResponses": answers })));
    }
    assert_eq!(granted(&eve, "taskIds", &task).await, json!([]));
    for (method, params) in attempts {
        let response = eve.request(method, params.clone()).await;
        assert_eq!(response["error"]["code"], -32602, "{method}: {response}");
        assert!(!is_refused(&ada.request(method, params).await), "{method}");
    }

    for path in ["/mcp", "/sse"] {
        let session = Client::http(&endpoint.url(path), holding("ada", LEGACY)).await;
        let as_eve = async |method: Method, body: Value| {
            let mut request = session.http_request(method).body(body.to_string()).build().unwrap();
            request.headers_mut().insert("authorization", "Bearer eve".parse().unwrap());
            assert_eq!(
                Client::plain_http().execute(request).await.unwrap().status(),
                404,
                "{path} {body}"
            );
        };
        let intrusion = async {
            let question = session.event_of("elicitation/create").await;
            let messages = [
                session.compose("tools/list", json!({})),
                json!({ "jsonrpc": "2.0", "id": question["id"], "result": { "action": "decline" } }),
                json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } }),
            ];
            for message in messages {
                as_eve(Method::POST, message).await;
            }
            if path == "/mcp" {
                as_eve(Method::GET, json!({})).await;
                as_eve(Method::DELETE, json!({})).await;
            }
            session.answer(&question, json!({ "action": "accept", "content": {} })).await;
        };
        let (response, ()) =
            tokio::join!(session.call("old__ask", json!({ "text": "?" })), intrusion);
        assert_contains(text(&response), "accept");
    }
}

#[tokio::test]
async fn a_note_stays_with_its_user_or_session_unless_the_server_is_shared() {
    for (scope, for_other_session, for_other_user) in
        [("", "hers", ""), ("scope = 'session'", "", ""), ("scope = 'shared'", "hers", "hers")]
    {
        let sandbox = Sandbox::with_puppet(
            json!({}),
            &(scope.to_owned() + &account("ada", "") + &account("eve", "")),
        );
        let endpoint = sandbox.http().await;
        let swap = async |user| {
            let client = endpoint.client(holding(user, LEGACY)).await;
            text(&client.call("p__note", json!({ "text": "hers" })).await).to_owned()
        };
        swap("ada").await;
        assert_eq!(
            [swap("ada").await, swap("eve").await],
            [for_other_session, for_other_user],
            "{scope}"
        );
    }
}

#[tokio::test]
async fn each_user_has_a_folder_that_no_later_namesake_inherits() {
    let sandbox = Sandbox::with_puppet(
        json!({}),
        &("env.HERE = '${user_dir}'".to_owned() + &account("ada", "") + &account("Ada", "")),
    );
    let endpoint = sandbox.http().await;
    let note_of = async |token: &str| {
        let env = endpoint.client(holding(token, MODERN)).await.ask("p__env").await;
        std::path::Path::new(serde_json::from_str::<Value>(&env).unwrap()["HERE"].as_str().unwrap())
            .join("note")
    };
    fs::write(note_of("ada").await, "hers").unwrap();
    assert!(note_of("ada").await.exists() && !note_of("Ada").await.exists());

    sandbox.user(&["remove", "Ada"]).await;
    sandbox.user(&["remove", "ada"]).await;
    until_status(&endpoint.url("/mcp"), "ada", 401).await;
    let namesake = sandbox.user(&["add", "ada"]).await;
    until_status(&endpoint.url("/mcp"), &namesake, 200).await;
    assert!(!note_of(&namesake).await.exists());
}

#[tokio::test]
async fn a_remote_server_never_sees_the_callers_token() {
    let sandbox = Sandbox::new();
    let remote = sandbox.remote_puppet("r", json!({ "probe": "modern" }), 0).await;
    sandbox.configure(&format!("[servers.r]\nurl = '{}'", remote.url("/mcp")));
    let token = sandbox.user(&["add", "ada"]).await;
    let endpoint = sandbox.http().await;
    for revision in [LEGACY, MODERN] {
        let headers = endpoint.client(holding(&token, revision)).await.ask("r__headers").await;
        assert_contains(&headers, "content-type");
        assert!(!headers.contains(&token) && !headers.contains("authorization"), "{headers}");
    }
}

#[tokio::test]
async fn a_hundred_users_who_list_seven_servers_start_seven_children() {
    let sandbox = Sandbox::new();
    let names: Vec<_> = (0..7).map(|n| format!("s{n}")).collect();
    let servers: String =
        names.iter().map(|name| sandbox.puppet(name, json!({ "tools": ["pid"] }))).collect();
    let users: String = (0..100).map(|n| account(&format!("u{n}"), "")).collect();
    sandbox.configure(&(servers + &users + "[limits]\nlist_wait = 50"));
    let endpoint = sandbox.http().await;
    let list =
        async |n| endpoint.client(holding(&format!("u{n}"), LEGACY)).await.tools().await.len();
    assert_eq!(futures_util::future::join_all((0..100).map(list)).await, [7; 100]);
    assert_eq!(names.iter().map(|name| sandbox.starts(name).len()).collect::<Vec<_>>(), [1; 7]);
}

#[tokio::test]
async fn only_an_administrator_sees_processes() {
    let sandbox = Sandbox::new();
    sandbox.configure(
        &("[sysmon]".to_owned() + &account("root", "admin = true") + &account("ada", "")),
    );
    let endpoint = sandbox.http().await;
    let (root, ada) = tokio::join!(
        endpoint.client(holding("root", MODERN)),
        endpoint.client(holding("ada", MODERN))
    );
    let (all, hers) = (root.tools().await, ada.tools().await);
    let withheld: Vec<_> = all.iter().filter(|tool| !hers.contains(tool)).collect();
    assert!(
        !withheld.is_empty() && withheld.iter().all(|tool| tool.contains("process")),
        "{withheld:?}"
    );
    for tool in withheld {
        assert_eq!(ada.call(tool, json!({})).await["error"]["code"], -32602);
    }
    let overview = hers.iter().find(|tool| tool.contains("overview")).unwrap();
    assert_contains(root.ask(overview).await, "(pid ");
    assert!(!ada.ask(overview).await.contains("(pid "));

    sandbox.amend("admin = true", "").await;
    assert_eq!(root.tools().await, hers);
}

#[tokio::test]
async fn check_fails_when_a_team_server_is_given_the_gateways_own_files() {
    let sandbox = Sandbox::new();
    let state = sandbox.path("state").display().to_string();
    let cases = [
        ("env.ROOT = '.'".to_owned(), Some("the config")),
        (format!("env.OPTIONS = '--root={state}'"), Some("the state folder")),
        (format!("env.ROOT = '{state}/users'"), Some("every user's files")),
        ("cwd = 'logs/..'".to_owned(), Some("the config")),
        ("env.ROOT = 'logs'\nenv.OWN = '${user_dir}/notes'".to_owned(), None),
    ];
    for (setting, held) in cases {
        let server = sandbox.puppet("p", json!({})) + &setting;
        sandbox.configure(&server);
        assert_eq!(sandbox.run(&["check"]).await.code, Some(0));
        sandbox.configure(&(server + &account("ada", "")));
        let ran = sandbox.run(&["check"]).await;
        assert_eq!(ran.code, Some(held.is_some().into()), "{setting}: {}", ran.stdout);
        assert_contains(ran.stdout, held.unwrap_or("ok"));
    }
}
