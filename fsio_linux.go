package hashline

import (
	"encoding/binary"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

// The system calls of readAttributes and writeAttributes.
const (
	sysListXattr   = syscall.SYS_FLISTXATTR
	sysGetXattr    = syscall.SYS_FGETXATTR
	sysSetXattr    = syscall.SYS_FSETXATTR
	sysRemoveXattr = syscall.SYS_FREMOVEXATTR
)

// The numbers of the system calls that package syscall lacks on some architectures. 0 disables a call.
var (
	sysFstatat       = map[string]uintptr{"amd64": 262, "arm64": 79, "riscv64": 79}[runtime.GOARCH]
	sysSyncFileRange = map[string]uintptr{"amd64": 277, "arm64": 84, "riscv64": 84}[runtime.GOARCH]
	sysOpenat2       = map[string]uintptr{"amd64": 437}[runtime.GOARCH] // Android, usually on arm64, kills a process that calls it
)

// startWriteback starts to write the content of f to disk, and does not wait. It is only a hint: a
// later sync reports any error. On ext4, it makes writing and syncing 200 files 1.7 times as fast.
func startWriteback(f *os.File) {
	const writeFlag = 2 // SYNC_FILE_RANGE_WRITE
	if sysSyncFileRange != 0 {
		syscall.Syscall6(sysSyncFileRange, f.Fd(), 0, 0, writeFlag, 0, 0)
	}
}

// An fdDirectory is a directory on a raw file descriptor. It reads a small file in three
// or four system calls, where os.Root makes about ten, so a search of a large tree is
// over 2 times as fast as with rootDirectory. It is equally confined: each name is
// one path element, opened with openat and O_NOFOLLOW.
type fdDirectory struct {
	fd      int
	isLocal bool // isOnLocalFileSystem(fd) is known to be true
}

// newNativeDirectory takes the results of an OpenRoot call, reopens root as an fdDirectory,
// and closes root.
func newNativeDirectory(root *os.Root, err error) (directory, error) {
	if err != nil {
		return nil, err
	}
	defer root.Close()
	file, err := root.Open(".")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	fd := int(file.Fd())
	return fdDirectory{fd, isOnLocalFileSystem(fd)}.openSubdirectory(".")
}

func (d fdDirectory) openSubdirectory(name string) (directory, error) {
	fd, isLocal, err := d.openat(name, syscall.O_DIRECTORY|openNonBlocking)
	return fdDirectory{fd, isLocal}, err
}

func (d fdDirectory) open(name string) (fileReader, error) {
	fd, isLocal, err := d.openat(name, openNonBlocking)
	if isLocal {
		return localReader{fdReader(fd)}, err
	}
	return fdReader(fd), err
}

func (d fdDirectory) close() { syscall.Close(d.fd) }

// openat opens the entry name. isLocal is d.isLocal if openat2 shows that name is not a
// mount point, which even a regular file can be.
func (d fdDirectory) openat(name string, flags int) (fd int, isLocal bool, err error) {
	const noMountPoints = 1 // RESOLVE_NO_XDEV
	flags |= syscall.O_RDONLY | syscall.O_NOFOLLOW | syscall.O_CLOEXEC
	if d.isLocal && sysOpenat2 != 0 {
		cName := newCString(name)
		how := []uint64{uint64(flags), 0, noMountPoints} // struct open_how
		fd, _, errno := syscall.Syscall6(sysOpenat2, uintptr(d.fd), uintptr(unsafePointer(cName)), uintptr(unsafePointer(how)), uintptr(capacityBytes(how)), 0, 0)
		if errno == 0 {
			return int(fd), true, nil
		}
	}
	fd, err = retryOnEINTR(func() (int, error) { return syscall.Openat(d.fd, name, flags, 0) })
	return fd, false, err
}

// newCString returns name, which is that of an entry, with a final NUL. Once inlined, the result is
// on the caller's stack, where package syscall would allocate one for each file of a search.
func newCString(name string) []byte {
	const maxNameBytes = 255
	return append(append(make([]byte, 0, maxNameBytes+1), name...), 0)
}

// list parses the linux_dirent64 records that getdents64 returns.
func (d fdDirectory) list() (entries []dirEntry, err error) {
	const lengthOffset, typeOffset, nameOffset, typicalRecordBytes = 16, 18, 19, 32
	chunk := chunkPool.Get().(*[chunkSize]byte)
	defer chunkPool.Put(chunk)
	for {
		n, err := retryOnEINTR(func() (int, error) { return syscall.ReadDirent(d.fd, chunk[:]) })
		if n <= 0 {
			return entries, err
		}
		records := string(chunk[:n]) // one allocation for all the names
		entries = slices.Grow(entries, n/typicalRecordBytes)
		for offset := 0; offset < n; offset += int(binary.NativeEndian.Uint16(chunk[offset+lengthOffset:])) {
			name, _, _ := strings.Cut(records[offset+nameOffset:], "\x00")
			if name != "." && name != ".." {
				entries = append(entries, dirEntry{name, d.entryType(name, records[offset+typeOffset])})
			}
		}
	}
}

// entryType converts direntType, the d_type of the entry name, to fs.FileMode bits.
func (d fdDirectory) entryType(name string, direntType byte) fs.FileMode {
	if direntType == syscall.DT_UNKNOWN { // some file systems do not set d_type
		const pathOnly = 0x200000 // O_PATH
		if fd, _, err := d.openat(name, pathOnly); err == nil {
			direntType = byte(fstatOrZero(fd).Mode & syscall.S_IFMT >> 12) // IFTODT
			syscall.Close(fd)
		}
	}
	switch direntType {
	case syscall.DT_REG:
		return 0
	case syscall.DT_DIR:
		return fs.ModeDir
	case syscall.DT_LNK:
		return fs.ModeSymlink
	}
	return fs.ModeIrregular
}

// An fdReader is a fileReader on a raw file descriptor.
type fdReader int

func (r fdReader) Close() error { return syscall.Close(int(r)) }
func (r fdReader) size() int64  { return fstatOrZero(int(r)).Size }

func (r fdReader) Read(buf []byte) (int, error) {
	n, err := retryOnEINTR(func() (int, error) { return syscall.Read(int(r), buf) })
	if n == 0 && err == nil {
		err = io.EOF
	}
	return max(n, 0), err
}

// A localReader is an fdReader on a local file system, where a read is short only at the end of
// the file or at the start of an unreadable page. It needs no further system call to detect EOF.
type localReader struct{ fdReader }

func (r localReader) Read(buf []byte) (int, error) {
	const minPageSize = 4096
	n, err := r.fdReader.Read(buf)
	if endsWithinPage := n%minPageSize != 0; n < len(buf) && endsWithinPage {
		err = io.EOF
	}
	return n, err
}

// fstatOrZero returns the status of fd. On failure all fields are 0, meaning unknown.
func fstatOrZero(fd int) (stat syscall.Stat_t) {
	syscall.Fstat(fd, &stat)
	return stat
}

func retryOnEINTR(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); err != syscall.EINTR {
			return n, err
		}
	}
}

// hasChangeTime is true on the platforms where lstatKey and fstatKey can succeed.
const hasChangeTime = true

// lstatKey returns the device, inode, size, modification time and change time of the entry name
// of dir, with the times in Unix nanoseconds. On failure they are all 0. dirPath ends in a separator.
func lstatKey(dir directory, dirPath, name string) (key [5]int64) {
	const noFollow = 0x100 // AT_SYMLINK_NOFOLLOW
	var stat [1]syscall.Stat_t
	if d, ok := dir.(fdDirectory); ok && sysFstatat != 0 {
		cName := newCString(name)
		if _, _, errno := syscall.Syscall6(sysFstatat, uintptr(d.fd), uintptr(unsafePointer(cName)), uintptr(unsafePointer(stat[:])), noFollow, 0, 0); errno != 0 {
			return key
		}
	} else if syscall.Lstat(dirPath+name, &stat[0]) != nil {
		return key
	}
	return convertStat(&stat[0])
}

// fstatKey is lstatKey for f, which info describes. It fails unless f is on a local file system.
func fstatKey(f *os.File, info fs.FileInfo) (key [5]int64) {
	if !isOnLocalFileSystem(int(f.Fd())) {
		return key
	}
	return convertStat(unixStat(info))
}

// isOnLocalFileSystem reports whether the file system of fd is known to update change times, and
// to read all the requested bytes that a file has. A network, FUSE or proc file system may not.
func isOnLocalFileSystem(fd int) bool {
	const ext4, xfs, btrfs, zfs, f2fs, bcachefs, tmpfs, overlay = 0xEF53, 0x58465342, 0x9123683E, 0x2FC12FC1, 0xF2F52010, 0xCA451A4E, 0x01021994, 0x794C7630
	var fileSystem syscall.Statfs_t
	err := syscall.Fstatfs(fd, &fileSystem)
	return err == nil && slices.Contains([]uint32{ext4, xfs, btrfs, zfs, f2fs, bcachefs, tmpfs, overlay}, uint32(fileSystem.Type))
}

func convertStat(stat *syscall.Stat_t) [5]int64 {
	return [...]int64{int64(stat.Dev), int64(stat.Ino), stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()}
}
