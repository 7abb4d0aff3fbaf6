//! The HTML around every page: the document, the header and the navigation.

use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::{PageError, PageRequest, UserRequest, ui};

/// The entry of the navigation that is marked as current.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Section {
    Overview,
    Tools,
    Audit,
    Access,
    None,
}

pub(crate) fn document(req: &PageRequest, title: &str, body: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang=(req.t("en", "zh-CN")) {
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

pub(crate) fn brand() -> Markup {
    html! { a.brand href="./" { img src="icon.svg" alt="" width="24" height="24"; "mcpbay" } }
}

/// Renders a whole page for a user who is signed in. The `controls` are placed beside the title.
pub(crate) fn page(
    req: &UserRequest,
    section: Section,
    title: &str,
    controls: Markup,
    content: Markup,
) -> Response {
    let sections = [
        (Section::Overview, "./", req.t("Overview", "概览"), req.is_admin()),
        (Section::Tools, "tools", req.t("Tools", "工具"), true),
        (Section::Audit, "audit", req.t("Audit", "审计"), req.is_admin()),
        (Section::Access, "access", req.t("My access", "我的访问"), true),
    ];
    let body = html! {
        a.skip href="#content" { (req.t("Skip to the content", "跳到正文")) }
        header.top {
            (brand())
            nav aria-label=(req.t("Sections", "栏目")) {
                @for (it, href, name, _) in sections.into_iter().filter(|it| it.3) {
                    a href=(href) aria-current=[(it == section).then_some("page")] { (name) }
                }
            }
            form.user method="post" action="sign-out" {
                span.muted title=(req.user()) { (ui::user_name(req.user())) }
                button.quiet { (req.t("Sign out", "退出")) }
            }
        }
        main #content {
            p #offline .notice.bad role="alert" hidden {
                (req.t(
                    "The gateway does not answer. What you see may be out of date.",
                    "网关没有响应，显示的内容可能已过时。",
                ))
            }
            div.heading { h1 { (title) } div.row { (controls) } }
            (content)
        }
    };
    document(req, title, body).into_response()
}

/// Renders an error for a user who is signed in.
pub(crate) fn error(req: &UserRequest, PageError { status, message }: PageError) -> Response {
    let title = match status.as_u16() {
        403 => req.t("Not allowed", "没有权限"),
        404 => req.t("Not found", "未找到"),
        _ => req.t("That did not work", "操作未成功"),
    };
    let content = html! {
        (ui::alert(&message))
        p { a.button href="./" { (req.t("Back to the start", "返回首页")) } }
    };
    (status, page(req, Section::None, title, html! {}, content)).into_response()
}
