//! A Unix socket, in a folder that only its owner can enter.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
};

use tempfile::{TempDir, TempPath};
use tokio::net::{UnixListener, UnixStream};

pub(crate) use crate::wire::UnixStream as Stream;

/// The longest path of a socket that every Unix takes.
const MAX_PATH_LEN: usize = 100;
/// The name of a socket that has a temporary folder to itself.
const NAME_IN_OWN_FOLDER: &str = "sock";

pub(crate) struct Listener {
    listener: UnixListener,
    _file: TempPath,
    _folder: Option<TempDir>,
}

impl Listener {
    /// Listens in `folder`, or in a new temporary folder if its path is too long for a socket.
    pub(crate) fn bind(folder: &Path, name: &str) -> io::Result<(Self, PathBuf)> {
        let (mut path, mut _folder) = (folder.join(name).with_extension("sock"), None);
        if path.as_os_str().len() > MAX_PATH_LEN {
            let mut builder = tempfile::Builder::new();
            builder.prefix("mcpbay-").permissions(Permissions::from_mode(0o700));
            path = _folder.insert(builder.tempdir_in("/tmp")?).path().join(NAME_IN_OWN_FOLDER);
        }
        let (listener, _file) = (UnixListener::bind(&path)?, TempPath::try_from_path(&path)?);
        Ok((Self { listener, _file, _folder }, path))
    }

    /// Other users are turned away here too, in case someone has opened up the state folder.
    pub(crate) async fn accept(&self) -> io::Result<Stream> {
        loop {
            let (stream, _) = self.listener.accept().await?;
            if stream
                .peer_cred()
                .is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw())
            {
                return Stream::new(stream.into_std()?);
            }
        }
    }
}

pub(crate) async fn connect(address: &Path) -> io::Result<Stream> {
    Stream::new(UnixStream::connect(address).await?.into_std()?)
}

/// Removes a socket that nobody listens on, and its temporary folder if it has one.
pub(crate) fn remove(address: &Path) {
    if fs::symlink_metadata(address).is_ok_and(|it| it.file_type().is_socket()) {
        let _ = fs::remove_file(address);
        let _ =
            address.parent().filter(|_| address.ends_with(NAME_IN_OWN_FOLDER)).map(fs::remove_dir);
    }
}
