package hashline

import (
	"io/fs"
	"os"
	"syscall"
)

// The system calls of readAttributes and writeAttributes.
const (
	sysListXattr   = syscall.SYS_FLISTXATTR
	sysGetXattr    = syscall.SYS_FGETXATTR
	sysSetXattr    = syscall.SYS_FSETXATTR
	sysRemoveXattr = syscall.SYS_FREMOVEXATTR
)

// The names below are documented in fsio_linux.go.

const hasChangeTime = true

func lstatKey(_ directory, dirPath, name string) (key [5]int64) {
	var stat syscall.Stat_t
	if syscall.Lstat(dirPath+name, &stat) != nil {
		return key
	}
	return convertStat(&stat)
}

func fstatKey(f *os.File, info fs.FileInfo) (key [5]int64) {
	var fileSystem syscall.Statfs_t
	if syscall.Fstatfs(int(f.Fd()), &fileSystem) != nil || fileSystem.Fstypename != [16]int8{'a', 'p', 'f', 's'} {
		return key
	}
	return convertStat(unixStat(info))
}

func convertStat(stat *syscall.Stat_t) [5]int64 {
	return [...]int64{int64(stat.Dev), int64(stat.Ino), stat.Size, stat.Mtimespec.Nano(), stat.Ctimespec.Nano()}
}
