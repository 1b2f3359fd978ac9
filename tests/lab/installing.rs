//! scripts/install-packages, with the real apt and dpkg, in a throwaway overlay of this system.

use crate::hosts::shell;
use crate::pair::in_namespace;

crate::tests![installing_starts_and_enables_no_service];

/// Builds packages whose scripts are as debhelper makes them, and defines `state NAME`.
const SYSTEM: &str = r#"
mount -t tmpfs tmpfs /run
for folder in etc usr var; do
    mkdir -p /run/upper/$folder /run/work/$folder
    mount -t overlay -o lowerdir=/$folder,upperdir=/run/upper/$folder,workdir=/run/work/$folder overlay /$folder
done
rm -rf /etc/apt/sources.list /etc/apt/sources.list.d /var/lib/apt/lists/*
rm -f /usr/sbin/policy-rc.d && touch /sbin/init
rm -f /usr/sbin/runlevel && printf '#!/bin/sh\necho N 2\n' >/usr/sbin/runlevel && chmod +x /usr/sbin/runlevel
package() {
    root=/run/$1$2 && mkdir -p $root/DEBIAN $root/etc/init.d $root/usr/lib/systemd/system
    printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: none\nDescription: a service\n' $1 $2 >$root/DEBIAN/control
    printf '[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n' >$root/usr/lib/systemd/system/$1.service
    cat >$root/etc/init.d/$1 <<END
#!/bin/sh
### BEGIN INIT INFO
# Provides: $1
# Default-Start: 2 3 4 5
# Default-Stop: 0 1 6
### END INIT INFO
[ \$1 = start ] && touch /run/$1.started
END
    cat >$root/DEBIAN/postinst <<END
#!/bin/sh
if deb-systemd-helper --quiet was-enabled $1.service; then deb-systemd-helper enable $1.service
else deb-systemd-helper update-state $1.service; fi
update-rc.d $1 defaults && invoke-rc.d $1 start || true
END
    chmod +x $root/DEBIAN/postinst $root/etc/init.d/$1
    dpkg-deb --build $root $root.deb >/dev/null
}
state() {
    echo $1 $(ls /run/$1.started /etc/rc2.d/S??$1 /etc/systemd/system/*.wants/$1.service 2>/dev/null | wc -l)
}
for name in ours theirs; do package $name 1; package $name 2; done
"#;

fn installing_starts_and_enables_no_service() {
    in_namespace(|| {
        let install = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/install-packages");
        let states = shell(&format!(
            "{SYSTEM}
            dpkg --install /run/theirs1.deb >&2 && state theirs
            {install} /run/ours1.deb /run/theirs2.deb && state ours && state theirs
            dpkg --install /run/ours2.deb >&2 && state ours"
        ));
        // A service that was there stays enabled, and ours stays disabled when it is upgraded.
        assert_eq!(states, "theirs 3\nours 0\ntheirs 3\nours 0\n");
    });
}
