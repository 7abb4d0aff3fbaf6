//! Finds secrets in text, and masks them.

mod known;

pub use self::known::Secrets;
