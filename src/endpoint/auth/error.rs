//! The reasons for which a caller is denied access.

/// Why authentication or the choice of a profile failed. The message is shown to the caller.
#[derive(Debug, thiserror::Error)]
pub(crate) enum AuthError {
    #[error("This gateway needs a token, in the header Authorization: Bearer TOKEN")]
    NoToken,
    /// The text goes into a response header, so it must never come from the caller.
    #[error("{0}")]
    BadToken(&'static str),
    #[error("The token lacks a scope that this gateway requires")]
    MissingScope,
    #[error("You have no profile on this gateway; ask its administrator")]
    NoProfile,
    /// Also used for a profile that the caller may not use, so that its existence is not revealed.
    #[error("No such profile is served here")]
    UnknownProfile,
    #[error("Your access was changed while this request was served")]
    Changed,
    #[error("The keys of the identity provider cannot be fetched; try again later")]
    ProviderDown,
}

impl AuthError {
    pub(super) const UNKNOWN_TOKEN: Self = Self::BadToken("The token is not known here");
    pub(crate) const EXPIRED: Self = Self::BadToken("The token has expired");
}
