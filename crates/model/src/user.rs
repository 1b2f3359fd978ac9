//! The user who ran sudo. That user owns the result files, and their SSH configuration is used.

#[derive(Clone, Copy)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

pub fn behind_sudo() -> Option<User> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    let user = User { uid: id("SUDO_UID")?, gid: id("SUDO_GID")? };
    rustix::process::geteuid().is_root().then_some(user)
}

/// Whether the user who ran sudo may read `path`. Always true when not under sudo.
pub fn may_read(path: &str) -> bool {
    use std::os::unix::process::CommandExt;
    behind_sudo().is_none_or(|User { uid, gid }| {
        let test = std::process::Command::new("test").args(["-r", path]).uid(uid).gid(gid).status();
        test.is_ok_and(|status| status.success())
    })
}
