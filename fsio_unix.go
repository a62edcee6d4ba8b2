//go:build unix && !aix && !solaris

package hashline

// This file has the Unix implementation of the platform functions, and documents
// their contracts. fsio_windows.go declares the same names.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	// openNonBlocking is the open flag that prevents waiting for the writer of a pipe,
	// and acquiring a controlling terminal.
	openNonBlocking = syscall.O_NONBLOCK | syscall.O_NOCTTY
	// usesHardLinks is true if a rename and a backup should try a hard link first.
	usesHardLinks = true
)

// tryLock takes the exclusive advisory lock of f without blocking.
func tryLock(f *os.File) lockState {
	switch syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) {
	case nil:
		return lockAcquired
	case syscall.EWOULDBLOCK, syscall.EINTR:
		return lockBusy
	}
	return lockUnsupported
}

// openForLocking opens f.name for one attempt to lock it.
func openForLocking(_ context.Context, f *diskFile) (*os.File, fs.FileInfo, error) {
	return openFileNoFollow(f.dir, f.name, os.O_RDONLY)
}

// removeLocked removes and closes f, whose lock the caller holds.
func removeLocked(f *os.File) {
	os.Remove(f.Name())
	f.Close()
}

// evalSymlinks returns the canonical form of path, which must exist.
func evalSymlinks(path string) (string, error) { return filepath.EvalSymlinks(path) }

// checkPathElements returns an error if a resolved path has an element that is not a
// legal file name, along with the parent of that element. On Unix all are legal.
func checkPathElements(string) (parent string, err error) { return "", nil }

// removeEntry removes the file or empty directory name from dir.
func removeEntry(dir *os.Root, name string) error { return dir.Remove(name) }

// renameTempOverTarget renames f.temp to f.name, which exists.
func renameTempOverTarget(f *diskFile) error { return f.dir.Rename(f.temp.name, f.name) }

// removeTarget removes f.name.
func removeTarget(f *diskFile) error { return f.dir.Remove(f.name) }

// retryWhileBlocked calls action until no open handle blocks it. On Unix, none does.
func retryWhileBlocked(action func() error) error { return action() }

func isDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// getFileType and getEntryType return the type bits of a file's mode.

func getFileType(info fs.FileInfo) fs.FileMode   { return info.Mode().Type() }
func getEntryType(entry fs.DirEntry) fs.FileMode { return entry.Type() }

// unixStat returns the stat structure behind info.
func unixStat(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }

// linkCount returns the number of hard links to the open file that info describes.
func linkCount(_ *os.File, info fs.FileInfo) int { return int(unixStat(info).Nlink) }

// mayHaveHardLinks reports whether os.SameFile may match info, which may be from an FS, under another name.
func mayHaveHardLinks(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && stat.Nlink != 1
}

// formatFileID returns the device and inode numbers of the open file that info describes.
func formatFileID(_ *os.File, info fs.FileInfo) string {
	return fmt.Sprint(unixStat(info).Dev, ":", unixStat(info).Ino)
}

// syncRoot syncs the entries of dir.
func syncRoot(dir *os.Root) error {
	file, err := dir.Open(".")
	if err != nil {
		return err
	}
	defer file.Close()
	return syncFile(file)
}

// isWritable reports whether the process may write the file at path. access(2)
// checks the real user ID, so its result is ignored if the effective ID differs.
func isWritable(path string) bool {
	const writeAccess = 2 // W_OK
	return syscall.Access(path, writeAccess) != syscall.EACCES || os.Getuid() != os.Geteuid()
}

func isOwnedByCurrentUser(info fs.FileInfo) bool { return int(unixStat(info).Uid) == os.Geteuid() }

func getGroupID(info fs.FileInfo) int { return int(unixStat(info).Gid) }

// isPrivateDirectory reports whether dir is owned and writable only by the current user, and
// parent is owned by that user or by root.
func isPrivateDirectory(dir, parent fs.FileInfo) bool {
	isParentTrusted := isOwnedByCurrentUser(parent) || unixStat(parent).Uid == 0
	return isOwnedByCurrentUser(dir) && dir.Mode()&0o022 == 0 && isParentTrusted
}

// copyOwner sets the user and group of dst to those of src, if they differ.
func copyOwner(dst *os.File, src fs.FileInfo) error {
	uid, gid := unixStat(src).Uid, unixStat(src).Gid
	if info, err := dst.Stat(); err == nil && unixStat(info).Uid == uid && unixStat(info).Gid == gid {
		return nil
	}
	return dst.Chown(int(uid), int(gid))
}

// aclAttribute is the key of the access control list in the result of readAttributes.
const aclAttribute = "system.posix_acl_access"

// readAttributes returns the extended attributes of f by name. On Linux they include its
// ACL. A value over chunkSize, which only macOS allows, is an error.
//
// It makes raw system calls on descriptors, because package syscall has these calls
// only for paths, which a symbolic link could redirect. The additional arguments on
// macOS are all zero.
func readAttributes(f *os.File) (attributes map[string]string, err error) {
	if sysListXattr == 0 {
		return nil, nil
	}
	buf := chunkPool.Get().(*[chunkSize]byte)
	defer chunkPool.Put(buf)
	size, _, errno := syscall.Syscall6(sysListXattr, f.Fd(), uintptr(unsafePointer(buf[:])), chunkSize, 0, 0, 0)
	if errno == syscall.ENOTSUP {
		return nil, nil
	} else if errno != 0 {
		return nil, errno
	}
	attributes = map[string]string{}
	for name := range strings.FieldsFuncSeq(string(buf[:size]), func(r rune) bool { return r == 0 }) {
		if size, getErr := callXattr(sysGetXattr, f, name, buf[:]); getErr == nil {
			attributes[name] = string(buf[:size])
		} else {
			err = getErr
		}
	}
	return attributes, err
}

// writeAttributes makes the attributes of f equal to those in m, as far as it can. It also
// removes attributes, since f may have inherited an ACL from its directory.
func writeAttributes(f *os.File, m fileMetadata) error {
	inherited, err := readAttributes(f)
	for name := range inherited {
		if _, isKept := m.attributes[name]; !isKept {
			_, removeErr := callXattr(sysRemoveXattr, f, name, nil)
			err = cmp.Or(err, removeErr)
		}
	}
	for name, value := range m.attributes {
		_, setErr := callXattr(sysSetXattr, f, name, []byte(value))
		err = cmp.Or(err, setErr)
	}
	return err
}

// callXattr makes the system call trap, which gets, sets or removes the attribute name.
func callXattr(trap uintptr, f *os.File, name string, value []byte) (size int, _ error) {
	cName := append([]byte(name), 0)
	n, _, errno := syscall.Syscall6(trap, f.Fd(), uintptr(unsafePointer(cName)), uintptr(unsafePointer(value)), uintptr(len(value)), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// isOnOtherShare reports whether path is on a network share or device that contains
// none of roots, and so must not be resolved. Unix paths name no share.
func isOnOtherShare(path string, roots []allowedRoot) bool { return false }

// completeRootedPath returns path as an absolute path if it begins with a separator or
// a volume name. The default volume is that of base.
func completeRootedPath(base, path string) (string, bool) { return path, filepath.IsAbs(path) }
