//! A named pipe that only its owner can open.

use std::{
    io,
    path::{Path, PathBuf},
};

pub(crate) use interprocess::local_socket::tokio::Stream;
use interprocess::{
    local_socket::{GenericFilePath, ListenerOptions, tokio::prelude::*},
    os::windows::{local_socket::ListenerOptionsExt, security_descriptor::SecurityDescriptor},
};

pub(crate) struct Listener(LocalSocketListener);

impl Listener {
    pub(crate) fn bind(_folder: &Path, name: &str) -> io::Result<(Self, PathBuf)> {
        let path = PathBuf::from(format!(r"\\.\pipe\mcpbay-{name}"));
        // All access for the owner, and none for anyone else. The default lets everyone read.
        let owner_only = SecurityDescriptor::deserialize(widestring::u16cstr!("D:P(A;;GA;;;OW)"))?;
        let options = ListenerOptions::new().name(path.as_path().to_fs_name::<GenericFilePath>()?);
        Ok((Self(options.security_descriptor(owner_only).create_tokio()?), path))
    }

    pub(crate) async fn accept(&self) -> io::Result<Stream> {
        self.0.accept().await
    }
}

pub(crate) async fn connect(address: &Path) -> io::Result<Stream> {
    Stream::connect(address.to_fs_name::<GenericFilePath>()?).await
}

/// A pipe ends with its process, so there is nothing to remove.
pub(crate) fn remove(_address: &Path) {}
