//! The filter form of the audit pages. It has the same filters as `mcpbay audit`.

use std::{fmt::Display, path::PathBuf};

use anyhow::ensure;
use maud::{Markup, html};

use super::{PageError, PageResult, UserRequest, ui};
use crate::{
    audit::{Filter, Outcome, parse_time},
    config::paths::expand_home,
};

pub(crate) const FIELDS: [&str; 9] =
    ["text", "user", "host", "project", "server", "tool", "outcome", "since", "until"];

/// Reads the filter from the request. A user who is no administrator gets only their own calls.
pub(crate) fn read(req: &UserRequest) -> PageResult<Filter> {
    let text = |name| req.non_empty(name).map(String::from);
    let asked = Filter {
        user: text("user"),
        host: text("host"),
        project: parse(req, "project", parse_folder)?,
        server: text("server"),
        tool: text("tool"),
        text: text("text"),
        outcomes: parse(req, "outcome", str::parse)?.into_iter().collect(),
        since: parse(req, "since", parse_time)?,
        until: parse(req, "until", parse_time)?,
        before: parse(req, "before", str::parse)?,
        ..Filter::default()
    };
    Ok(if req.is_admin() { asked } else { req.own_calls_filter(asked) })
}

/// Links are not resolved, because a member must not make the gateway look at its disk.
fn parse_folder(text: &str) -> anyhow::Result<PathBuf> {
    let folder = PathBuf::from(expand_home(text));
    ensure!(folder.has_root(), "write the folder's full path, or one that starts with ~");
    Ok(folder)
}

/// Parses the field `name` of the request, if it is not empty.
fn parse<T, E: Display>(
    req: &UserRequest,
    name: &str,
    parse: fn(&str) -> Result<T, E>,
) -> PageResult<Option<T>> {
    let parsed = req.non_empty(name).map(parse).transpose();
    parsed.map_err(|why| PageError::bad_request(format!("{name}: {why}")))
}

/// Renders the form with all fields except those in `left_out`, followed by `more`.
pub(crate) fn form(req: &UserRequest, left_out: &[&str], more: Markup) -> Markup {
    let labels = req.t(
        ["Text", "User", "Host", "Project", "Server", "Tool", "Outcome", "Since", "Until"],
        ["文本", "用户", "客户端", "项目", "服务器", "工具", "结果", "开始", "结束"],
    );
    let examples = ["", "", "", "~/code", "", "fetch__*", "", "2h, 30d", "2027-01-31"];
    let fields = FIELDS.into_iter().zip(labels).zip(examples);
    html! { form.filters role="search" action=(req.page_name()) {
        @for ((name, label), example) in fields.filter(|((name, _), _)| !left_out.contains(name)) {
            label.grow[name == "text"] {
                (label)
                @if name == "outcome" {
                    select name=(name) {
                        option value="" { (req.t("Any", "全部")) }
                        @for it in Outcome::ALL {
                            option value=(it.as_str()) selected[it.as_str() == req.field(name)] {
                                (ui::outcome_name(req, it))
                            }
                        }
                    }
                } @else {
                    input name=(name) value=(req.field(name)) placeholder=(example);
                }
            }
        }
        (more)
        button.primary { (req.t("Filter", "筛选")) }
    } }
}
