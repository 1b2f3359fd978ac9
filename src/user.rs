//! The user who ran sudo. Results are theirs, and so is the SSH configuration.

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
