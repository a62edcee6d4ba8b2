package hashline

// This file has the Windows implementation of the platform functions. Their
// contracts are in fsio_unix.go.

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	openNonBlocking = 0
	// usesHardLinks is false because a removed name may persist while it is open.
	usesHardLinks = false
)

// Windows error codes that package syscall does not define.
const (
	errorInvalidFunction  syscall.Errno = 1
	errorSharingViolation syscall.Errno = 32
	errorLockViolation    syscall.Errno = 33
	errorDiskFull         syscall.Errno = 112
	errorDeletePending    syscall.Errno = 303
)

var (
	kernel32                         = syscall.NewLazyDLL("kernel32.dll")
	procLockFileEx                   = kernel32.NewProc("LockFileEx")
	procGetFinalPathNameByHandle     = kernel32.NewProc("GetFinalPathNameByHandleW")
	procGetFileInformationByHandleEx = kernel32.NewProc("GetFileInformationByHandleEx")
	procSetFileInformationByHandle   = kernel32.NewProc("SetFileInformationByHandle")
	procReOpenFile                   = kernel32.NewProc("ReOpenFile")

	advapi32                    = syscall.NewLazyDLL("advapi32.dll")
	procGetKernelObjectSecurity = advapi32.NewProc("GetKernelObjectSecurity")
	procSetKernelObjectSecurity = advapi32.NewProc("SetKernelObjectSecurity")
)

const shareAll = syscall.FILE_SHARE_READ | syscall.FILE_SHARE_WRITE | syscall.FILE_SHARE_DELETE

// tryLock locks one byte at offset 1<<62. Windows locks are mandatory, so a lock on
// the content would block readers.
func tryLock(f *os.File) lockState {
	const failImmediately, exclusive = 1, 2
	overlapped := []syscall.Overlapped{{OffsetHigh: 1 << 30}}
	ok, _, err := procLockFileEx.Call(f.Fd(), failImmediately|exclusive, 0, 1, 0, uintptr(unsafePointer(overlapped)))
	switch {
	case ok != 0:
		return lockAcquired
	case err == errorLockViolation:
		return lockBusy
	}
	return lockUnsupported
}

// openForLocking first creates the temp file as a lock file, because a process that
// waited with the target open could block the lock holder's rename.
func openForLocking(ctx context.Context, f *diskFile) (*os.File, fs.FileInfo, error) {
	if err := f.ensureTemp(ctx, 0o600); err != nil && !needsInPlaceWrite(err) {
		return nil, nil, err
	}
	return openFileNoFollow(f.dir, f.name, os.O_RDONLY)
}

func removeLocked(f *os.File) {
	err := os.Remove(f.Name())
	f.Close()
	if err != nil {
		os.Remove(f.Name()) // f itself blocked the first attempt
	}
}

// evalSymlinks calls GetFinalPathNameByHandle, because filepath.EvalSymlinks fails on
// a path through a junction. The call also expands 8.3 names and removes trailing dots.
func evalSymlinks(path string) (string, error) {
	name, err := syscall.UTF16PtrFromString(path)
	if err != nil {
		return "", err
	}
	handle, err := syscall.CreateFile(name, 0, shareAll, nil, syscall.OPEN_EXISTING, syscall.FILE_FLAG_BACKUP_SEMANTICS, 0)
	if err != nil {
		return filepath.EvalSymlinks(path) // reports the error, or handles a path too long for CreateFile
	}
	defer syscall.CloseHandle(handle)
	buf := make([]uint16, 1024)
	n, _, _ := procGetFinalPathNameByHandle.Call(uintptr(handle), uintptr(unsafePointer(buf)), uintptr(len(buf)), 0)
	if n == 0 || int(n) > len(buf) {
		return filepath.EvalSymlinks(path)
	}
	resolved := strings.TrimPrefix(syscall.UTF16ToString(buf), `\\?\`)
	if share, ok := strings.CutPrefix(resolved, `UNC\`); ok {
		resolved = `\\` + share
	}
	return filepath.Clean(resolved), nil
}

// checkPathElements is needed because Windows maps some illegal names to other files,
// so the guards would check the wrong path. It strips trailing dots and spaces, which
// makes " " the directory itself; a:b is a stream of a; and NUL is a device.
func checkPathElements(path string) (parent string, err error) {
	volume := filepath.VolumeName(path)
	parent = volume + `\`
	for name := range strings.SplitSeq(path[len(volume):], `\`) {
		if name != "" && !isLegalName(name) {
			return parent, errIllegalName
		}
		parent = filepath.Join(parent, name)
	}
	return "", nil
}

func isLegalName(name string) bool {
	isReserved := func(r rune) bool { return r < ' ' || strings.ContainsRune(`<>:"|?*`, r) }
	return filepath.IsLocal(name) && !strings.ContainsFunc(name, isReserved) && strings.TrimRight(name, ". ") == name
}

// errIllegalName also wraps fs.ErrNotExist, so that a read of a.go:12 suggests a.go.
var errIllegalName = &messageError{
	`on Windows a name cannot end in a dot or a space, contain any of <>:"|?*, or be a device name such as NUL. Use another name`,
	[]error{ErrInvalid, fs.ErrNotExist},
}

// removeEntry falls back to removal by path if the file system rejects a POSIX-style
// delete with ERROR_INVALID_FUNCTION, for which os.Root has no fallback.
func removeEntry(dir *os.Root, name string) error {
	err := dir.Remove(name)
	if !errors.Is(err, errorInvalidFunction) {
		return err
	}
	path := filepath.Join(dir.Name(), name)
	entryInfo, entryErr := dir.Lstat(name)
	pathInfo, pathErr := os.Lstat(path)
	if entryErr != nil || pathErr != nil || !os.SameFile(entryInfo, pathInfo) {
		return cmp.Or(entryErr, err) // name was removed, or dir was renamed
	}
	return os.Remove(path)
}

// renameTempOverTarget closes f.file if the rename is blocked, since any open handle
// may be the cause. That is safe because the temp file is the lock. If the rename stays
// blocked, it reopens f.file and returns errNeedsInPlace.
func renameTempOverTarget(f *diskFile) error {
	err := f.dir.Rename(f.temp.name, f.name)
	if !isBlockedByHandle(err) {
		return err
	}
	f.file.Close()
	f.file = nil
	err = retryWhileBlocked(func() error {
		if !f.hasSameMetadata() {
			return errConcurrentWrite
		}
		return f.dir.Rename(f.temp.name, f.name)
	})
	if !isBlockedByHandle(err) {
		return err
	}
	f.file, _, err = openFileNoFollow(f.dir, f.name, os.O_RDONLY)
	return cmp.Or(err, errNeedsInPlace)
}

// removeTarget also closes f.file, because the name may be reserved while it is open.
func removeTarget(f *diskFile) error {
	err := retryWhileBlocked(func() error { return removeEntry(f.dir, f.name) })
	if err == nil {
		f.file.Close()
	}
	return err
}

// isBlockedByHandle reports whether an open handle to the file may have caused err.
func isBlockedByHandle(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, errorSharingViolation) || errors.Is(err, errorDeletePending)
}

// retryWhileBlocked retries action with exponential backoff for about 0.5 s, because
// virus scanners and indexers open new files briefly.
func retryWhileBlocked(action func() error) error {
	err := action()
	for delay := time.Millisecond; isBlockedByHandle(err) && delay < 300*time.Millisecond; delay *= 2 {
		time.Sleep(delay)
		err = action()
	}
	return err
}

func isDiskFull(err error) bool { return errors.Is(err, errorDiskFull) }

func linkCount(f *os.File, _ fs.FileInfo) int {
	var info syscall.ByHandleFileInformation
	if syscall.GetFileInformationByHandle(syscall.Handle(f.Fd()), &info) != nil {
		return 1
	}
	return int(info.NumberOfLinks)
}

func mayHaveHardLinks(fs.FileInfo) bool { return true }

func formatFileID(f *os.File, _ fs.FileInfo) string {
	var info syscall.ByHandleFileInformation
	syscall.GetFileInformationByHandle(syscall.Handle(f.Fd()), &info)
	return fmt.Sprint(info.VolumeSerialNumber, ":", uint64(info.FileIndexHigh)<<32|uint64(info.FileIndexLow))
}

// syncRoot does nothing, because NTFS logs changes to directories in order.
func syncRoot(*os.Root) error { return nil }

// Access is checked only by the system, and the owner is one of the attributes.

func isWritable(string) bool                   { return true }
func isOwnedByCurrentUser(fs.FileInfo) bool    { return true }
func getGroupID(fs.FileInfo) int               { return -1 } // as from os.Getegid
func isPrivateDirectory(_, _ fs.FileInfo) bool { return true }
func copyOwner(*os.File, fs.FileInfo) error    { return nil }

// securityParts has the parts of a security descriptor that a rewrite keeps, with the
// SECURITY_INFORMATION flag of each and the access right that is needed to set it.
var securityParts = map[string]struct{ flag, access uintptr }{
	"owner":      {1, 0x80000}, // WRITE_OWNER
	aclAttribute: {4, 0x40000}, // WRITE_DAC
}

// aclAttribute is the key of the access control list in the result of readAttributes.
const aclAttribute = "ACL"

// readAttributes returns a self-relative security descriptor for each of securityParts.
// It returns an error if f has a named stream, which writeAttributes does not copy.
//
// ReplaceFileW would copy all of these, but it is not atomic, takes paths that a link
// could redirect, and requires the temp file, which is the lock, to be closed.
func readAttributes(f *os.File) (map[string]string, error) {
	buf := chunkPool.Get().(*[chunkSize]byte)
	defer chunkPool.Put(buf)
	attributes, size := map[string]string{}, make([]uint32, 1)
	for name, part := range securityParts {
		ok, _, err := procGetKernelObjectSecurity.Call(f.Fd(), part.flag, uintptr(unsafePointer(buf[:])), chunkSize, uintptr(unsafePointer(size)))
		if ok != 0 {
			attributes[name] = string(buf[:size[0]])
		} else if ignoreUnsupported(err) != nil && err != errorInvalidFunction {
			return attributes, err
		}
	}
	const fileStreamInfo = 7
	ok, _, _ := procGetFileInformationByHandleEx.Call(f.Fd(), fileStreamInfo, uintptr(unsafePointer(buf[:])), chunkSize)
	if nextEntryOffset := binary.LittleEndian.Uint32(buf[:]); ok != 0 && nextEntryOffset != 0 {
		return attributes, errNeedsInPlace
	}
	return attributes, nil
}

// writeAttributes also sets the creation time and the attribute flags.
func writeAttributes(f *os.File, m fileMetadata) error {
	inherited, err := readAttributes(f)
	err = cmp.Or(err, writeAttributeFlags(f, m.info.Sys().(*syscall.Win32FileAttributeData)))
	for _, name := range []string{"owner", aclAttribute} { // the ACL may revoke the right to set the owner
		if descriptor, ok := m.attributes[name]; ok && descriptor != inherited[name] {
			err = cmp.Or(err, writeSecurityPart(f, name, []byte(descriptor)))
		}
	}
	return err
}

// writeSecurityPart sets the element name of securityParts from descriptor.
func writeSecurityPart(f *os.File, name string, descriptor []byte) error {
	// The system keeps SE_DACL_AUTO_INHERITED only if SE_DACL_AUTO_INHERIT_REQ is set too.
	const controlHighByte, autoInheritRequired, autoInherited = 3, 1, 4
	if descriptor[controlHighByte]&autoInherited != 0 {
		descriptor[controlHighByte] |= autoInheritRequired
	}
	handle, _, err := procReOpenFile.Call(f.Fd(), securityParts[name].access, shareAll, 0)
	if syscall.Handle(handle) == syscall.InvalidHandle {
		return err
	}
	defer syscall.CloseHandle(syscall.Handle(handle))
	if ok, _, err := procSetKernelObjectSecurity.Call(handle, securityParts[name].flag, uintptr(unsafePointer(descriptor))); ok == 0 {
		return err
	}
	return nil
}

// writeAttributeFlags gives f the creation time and the flags in source, such as hidden
// and system. It returns errNeedsInPlace if only source is compressed or encrypted.
func writeAttributeFlags(f *os.File, source *syscall.Win32FileAttributeData) error {
	const (
		notIndexed, pinned    = 0x2000, 0x80000
		compressed, encrypted = 0x800, 0x4000
		copiedFlags           = syscall.FILE_ATTRIBUTE_HIDDEN | syscall.FILE_ATTRIBUTE_SYSTEM | notIndexed | pinned
		fileBasicInfo         = 0
	)
	basicInfo := []struct { // FILE_BASIC_INFO; a zero time is left unchanged
		times    [4]syscall.Filetime
		flags, _ uint32
	}{{times: [4]syscall.Filetime{source.CreationTime}, flags: source.FileAttributes&copiedFlags | syscall.FILE_ATTRIBUTE_ARCHIVE}}
	if ok, _, err := procSetFileInformationByHandle.Call(f.Fd(), fileBasicInfo, uintptr(unsafePointer(basicInfo)), uintptr(capacityBytes(basicInfo))); ok == 0 {
		return err
	}
	var current syscall.ByHandleFileInformation
	err := syscall.GetFileInformationByHandle(syscall.Handle(f.Fd()), &current)
	if source.FileAttributes&^current.FileAttributes&(compressed|encrypted) != 0 {
		return errNeedsInPlace
	}
	return err
}

// getFileType makes a cloud placeholder, such as a file in OneDrive, a regular file or a
// directory. Package os reports it as irregular, and has its reparse tag only in an
// exported field of an unexported type.
func getFileType(info fs.FileInfo) fs.FileMode {
	const cloudTag, providerMask = 0x9000001A, 0xF000 // IO_REPARSE_TAG_CLOUD and its variants
	if stat := reflect.Indirect(reflect.ValueOf(info)); stat.Kind() == reflect.Struct {
		if tag := stat.FieldByName("ReparseTag"); tag.CanUint() && tag.Uint()&^providerMask == cloudTag {
			return info.Mode().Type() &^ fs.ModeIrregular
		}
	}
	return info.Mode().Type()
}

func getEntryType(entry fs.DirEntry) fs.FileMode {
	if entry.Type()&fs.ModeIrregular != 0 {
		if info, err := entry.Info(); err == nil {
			return getFileType(info)
		}
	}
	return entry.Type()
}

// isOnOtherShare is needed because Windows sends the user's credentials to the host of
// any share on which it resolves a path.
func isOnOtherShare(path string, roots []allowedRoot) bool {
	volume := filepath.VolumeName(filepath.FromSlash(path))
	if volume == "" || strings.HasSuffix(volume, ":") {
		return false
	}
	return !slices.ContainsFunc(roots, func(root allowedRoot) bool {
		return strings.EqualFold(filepath.VolumeName(root.path), volume) ||
			strings.EqualFold(filepath.VolumeName(root.requested), volume)
	})
}

func completeRootedPath(base, path string) (string, bool) {
	switch {
	case filepath.IsAbs(path):
		return path, true
	case filepath.VolumeName(path) != "": // C:name
		absolute, _ := filepath.Abs(path)
		return cmp.Or(absolute, path), true
	}
	return filepath.VolumeName(base) + path, hasAnyPrefix(path, `\`, "/")
}
