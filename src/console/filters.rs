//! The fields that select calls, which are those of `mcpbay audit`.

use maud::{Markup, html};

use super::{browser::Fault, parts, visit::Visit};
use crate::audit::{Filter, Outcome, moment};

pub const FIELDS: [&str; 7] = ["text", "user", "server", "tool", "outcome", "since", "until"];

/// Whatever a member asks for, they get only their own.
pub fn read(v: &Visit) -> Result<Filter, Fault> {
    fn parse<T, E: std::fmt::Display>(
        v: &Visit,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Fault> {
        v.given(name)
            .map(parse)
            .transpose()
            .map_err(|why| Fault::bad_request(format!("{name}: {why}")))
    }
    let text = |name| v.given(name).map(String::from);
    let visible = if v.is_admin() { Filter::default() } else { v.own_calls() };
    Ok(Filter {
        user: visible.user.or(text("user")),
        server: text("server"),
        tool: text("tool"),
        text: text("text"),
        outcomes: parse(v, "outcome", str::parse)?.into_iter().collect(),
        since: parse(v, "since", moment)?.max(visible.since),
        until: parse(v, "until", moment)?,
        before: parse(v, "before", str::parse)?,
        changed_after: None,
    })
}

/// With all fields but those that are `left_out`, and then `more`.
pub fn form(v: &Visit, left_out: &[&str], more: Markup) -> Markup {
    let labels = v.t(
        ["Text", "User", "Server", "Tool", "Outcome", "Since", "Until"],
        ["文本", "用户", "服务器", "工具", "结果", "开始", "结束"],
    );
    let examples = ["", "", "", "fetch__*", "", "2h, 30d", "2027-01-31"];
    let fields = FIELDS.into_iter().zip(labels).zip(examples);
    html! { form.filters role="search" action=(v.request().1) {
        @for ((name, label), example) in fields.filter(|((name, _), _)| !left_out.contains(name)) {
            label.grow[name == "text"] {
                (label)
                @if name == "outcome" {
                    select name=(name) {
                        option value="" { (v.t("Any", "全部")) }
                        @for it in Outcome::ALL {
                            option value=(it.as_str()) selected[it.as_str() == v.field(name)] {
                                (parts::outcome_name(v, it))
                            }
                        }
                    }
                } @else {
                    input name=(name) value=(v.field(name)) placeholder=(example);
                }
            }
        }
        (more)
        button.primary { (v.t("Filter", "筛选")) }
    } }
}
