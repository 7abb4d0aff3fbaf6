//! What is around every page.

use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::{
    browser::{Browser, Fault},
    parts,
    visit::Visit,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Overview,
    Tools,
    Audit,
    Access,
    None,
}

pub fn document(b: &Browser, title: &str, body: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang=(b.t("en", "zh-CN")) {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · mcpbay" }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="console.css";
                script type="module" src="console.js" {}
            }
            body { (body) }
        }
    };
    Html(page.into_string())
}

pub fn brand() -> Markup {
    html! { a.brand href="./" { img src="icon.svg" alt="" width="24" height="24"; "mcpbay" } }
}

/// `controls` stand beside the title.
pub fn page(
    v: &Visit,
    section: Section,
    title: &str,
    controls: Markup,
    content: Markup,
) -> Response {
    let sections = [
        (Section::Overview, "./", v.t("Overview", "概览"), v.is_admin()),
        (Section::Tools, "tools", v.t("Tools", "工具"), true),
        (Section::Audit, "audit", v.t("Audit", "审计"), v.is_admin()),
        (Section::Access, "access", v.t("My access", "我的访问"), true),
    ];
    let body = html! {
        a.skip href="#content" { (v.t("Skip to the content", "跳到正文")) }
        header.top {
            (brand())
            nav aria-label=(v.t("Sections", "栏目")) {
                @for (it, href, name, _) in sections.into_iter().filter(|it| it.3) {
                    a href=(href) aria-current=[(it == section).then_some("page")] { (name) }
                }
            }
            form.who method="post" action="sign-out" {
                span.muted title=(v.user()) { (parts::person(v.user())) }
                button.quiet { (v.t("Sign out", "退出")) }
            }
        }
        main #content {
            @if v.console.is_companion() {
                p.notice { (v.t(
                    "This is a second gateway on the same config and audit log. The servers here \
                     are its own instances, not those inside your hosts.",
                    "这是使用同一配置和审计日志的第二个网关。这里的服务器是它自己的实例，而不是你客户端中运行的实例。",
                )) }
            }
            p #offline .notice.bad role="alert" hidden {
                (v.t(
                    "The gateway does not answer. What you see may be out of date.",
                    "网关没有响应，显示的内容可能已过时。",
                ))
            }
            div.heading { h1 { (title) } div.row { (controls) } }
            (content)
        }
    };
    document(v, title, body).into_response()
}

pub fn fault(v: &Visit, Fault { status, message }: Fault) -> Response {
    let title = match status.as_u16() {
        403 => v.t("Not allowed", "没有权限"),
        404 => v.t("Not found", "未找到"),
        _ => v.t("That did not work", "操作未成功"),
    };
    let content = html! {
        (parts::alert(&message))
        p { a.button href="./" { (v.t("Back to the start", "返回首页")) } }
    };
    (status, page(v, Section::None, title, html! {}, content)).into_response()
}
