"""Detection of network file systems, on which SQLite's locks and shared memory are unsafe."""

from pathlib import Path, PurePath

import psutil

from ..errors import AnnotatorError

# As Linux and macOS name them, without the prefix "fuse.".
_NETWORK_FILE_SYSTEMS = frozenset(
    {"nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "afs", "webdav", "davfs", "sshfs"}
    | {"beegfs", "ceph", "ceph-fuse", "glusterfs", "gpfs", "juicefs", "lustre", "wekafs"}
    | {"blobfuse", "blobfuse2", "gcsfuse", "gvfsd-fuse", "rclone", "s3fs"}
)


def check_local_disk(database_path: Path) -> None:
    """Raise `AnnotatorError` if the SQLite file `database_path` is on a network drive."""
    if file_system := find_network_file_system(database_path.resolve()):
        raise AnnotatorError(
            f"{database_path.parent} is on a network drive ({file_system}), where SQLite can "
            "corrupt its database. Give --project a directory on a local disk, copying the project "
            "there if it exists, or use PostgreSQL with --database."
        )


def find_network_file_system(resolved_path: PurePath) -> str | None:
    """Return the type of the file system that holds `resolved_path`, or None if it is local."""
    if drive := resolved_path.drive:  # Windows resolves a mapped drive letter to its UNC path
        return None if drive.endswith(":") else "SMB"
    # A later mount hides an earlier one at the same path.
    types_by_mount = {
        mount.mountpoint: str(mount.fstype).removeprefix("fuse.")
        for mount in psutil.disk_partitions(all=True)
    }
    for ancestor in map(str, (resolved_path, *resolved_path.parents)):
        if file_system := types_by_mount.get(ancestor):
            return file_system if file_system in _NETWORK_FILE_SYSTEMS else None
    return None
