package hashline

// This file resolves paths on disk, and confines them to the allowed directories.
//
// Confinement has two steps. A path is first resolved by name, so that symbolic
// links and absolute paths work if they stay inside. The result is then opened from
// an os.Root, one element at a time and without following any link, so that a link
// created between the two steps cannot redirect it.

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// maxPathLength is Linux's PATH_MAX. It bounds the work spent on a path that does
// not exist.
const maxPathLength = 4096

// A resolvedPath is a caller's path after storage.resolvePath.
type resolvedPath struct {
	path      string // absolute, without symbolic links; the key in the ledger
	requested string // absolute, with the caller's symbolic links
	name      string // slash-separated; relative to the workspace root if path is inside it
	// aliases lists path, then requested, relative to each allowed directory that
	// contains it. It is never empty.
	aliases []string
	// isOutside is set if path is in no allowed directory, and so needs a grant from
	// Options.AllowOutside.
	isOutside bool
	// renameSource is the path of the file that will be renamed to path, or "".
	renameSource string
}

// A diskStorage is the storage of the operating system's file system.
type diskStorage struct {
	// roots lists the allowed directories. Relative paths start at the first, or at
	// the working directory if there is none.
	roots    []allowedRoot
	confined bool // paths outside roots are refused, or need a grant
	// allowsGrants is set if the caller checks resolvedPath.isOutside before it opens a path.
	allowsGrants bool
	// injectFault is nil except in tests. It runs before each step of a write to
	// the file name, and fails that step by returning an error.
	injectFault func(step, name string) error
}

// An allowedRoot is the workspace root or one of Options.Folders.
type allowedRoot struct {
	path      string   // absolute, without symbolic links
	requested string   // absolute, with the caller's symbolic links
	handle    *os.Root // nil unless confined
}

func openDiskStorage(directories []string, confined, allowsGrants bool) (*diskStorage, error) {
	d := &diskStorage{confined: confined, allowsGrants: allowsGrants}
	for _, name := range directories {
		requested, err := filepath.Abs(name)
		root := allowedRoot{requested: requested}
		if err == nil {
			// The trailing separator makes this fail for anything but a directory.
			root.path, err = evalSymlinks(root.requested + string(filepath.Separator))
		}
		if err == nil && confined {
			root.handle, err = os.OpenRoot(root.path)
		}
		if err != nil {
			d.close()
			return nil, errorf(err, "cannot use %s as a workspace directory: %v", name, err)
		}
		d.roots = append(d.roots, root)
	}
	return d, nil
}

func (d *diskStorage) close() (err error) {
	for _, root := range d.roots {
		if root.handle != nil {
			err = errors.Join(err, root.handle.Close())
		}
	}
	return err
}

func (d *diskStorage) rootPaths() (paths []string) {
	for _, root := range d.roots {
		paths = append(paths, root.path, root.requested)
	}
	return slices.Compact(paths)
}

// baseDirectory returns the directory in which relative paths start.
func (d *diskStorage) baseDirectory() (string, error) {
	if len(d.roots) > 0 {
		return d.roots[0].path, nil
	}
	return syscall.Getwd()
}

func (d *diskStorage) lstat(_ context.Context, path string) (fs.FileInfo, error) {
	return os.Lstat(path)
}

func (d *diskStorage) readLink(_ context.Context, path string) (string, error) {
	target, _ := os.Readlink(path)
	return target, nil
}

// Resolving by name

func (d *diskStorage) resolvePath(_ context.Context, path string) (resolvedPath, error) {
	base, err := d.baseDirectory()
	if err != nil && !filepath.IsAbs(path) {
		return resolvedPath{}, err
	}
	requested := makeAbsolute(base, path)
	if d.confined && isOnOtherShare(requested, d.roots) {
		return resolvedPath{}, newOutsideError(base)
	}
	resolved, err := evalExistingSymlinks(requested)
	if parent, nameErr := checkPathElements(resolved); nameErr != nil {
		resolved, err = parent, nameErr // ErrOutside takes precedence if parent is outside
	}
	p := resolvedPath{path: resolved, requested: requested, aliases: d.namesInRoots(resolved)}
	if len(p.aliases) == 0 {
		if d.confined && (!d.allowsGrants || err != nil) {
			return resolvedPath{}, newOutsideError(base) // whether or not the file exists
		}
		p.aliases, p.isOutside = []string{nameFromFileSystemRoot(resolved)}, d.confined
	}
	var isInside bool
	if p.name, isInside = relativePath(base, resolved); !isInside {
		p.name = nameFromFileSystemRoot(resolved)
	}
	if requested == resolved {
		return p, err
	}
	if p.isOutside {
		p.aliases = append(p.aliases, nameFromFileSystemRoot(filepath.Clean(requested)))
	}
	for _, root := range d.rootPaths() {
		if name, ok := relativePath(root, requested); ok {
			p.aliases = append(p.aliases, name)
		}
	}
	return p, err
}

func newOutsideError(root string) error {
	return errorf(ErrOutside, "the path is outside the workspace. Use a path within %s", root)
}

// namesInRoots returns path, which must be resolved, relative to each root that
// contains it.
func (d *diskStorage) namesInRoots(path string) (names []string) {
	for _, root := range d.roots {
		if name, ok := relativePath(root.path, path); ok {
			names = append(names, name)
		}
	}
	return names
}

// nameFromFileSystemRoot returns an absolute path slash-separated and without its
// leading slash.
func nameFromFileSystemRoot(path string) string {
	return strings.TrimPrefix(filepath.ToSlash(path), "/")
}

// makeAbsolute interprets path relative to base. It does not clean the result,
// because ".." after a symbolic link is the parent of the link's target.
func makeAbsolute(base, path string) string {
	if absolute, ok := completeRootedPath(base, path); ok {
		return absolute
	}
	return trimSeparators(base) + string(filepath.Separator) + path // two leading separators would make a UNC path
}

// evalExistingSymlinks resolves the symbolic links in the longest resolvable prefix
// of an absolute path, and appends the remaining elements. It is not an error that
// those elements do not exist, unless one of them is "..".
func evalExistingSymlinks(path string) (string, error) {
	resolved, err := evalSymlinks(path)
	if err == nil {
		return resolved, nil
	}
	parent, name := filepath.Split(trimSeparators(path))
	if parent == "" || name == "" || len(path) > maxPathLength {
		return filepath.Clean(path), err
	}
	resolved, parentErr := evalExistingSymlinks(parent)
	if errors.Is(err, fs.ErrNotExist) && name != ".." {
		err = parentErr
	}
	return filepath.Join(resolved, name), err
}

var errUnresolvableLink = errorf(ErrInvalid, "the path has a cycle of symbolic links, or leads through a missing directory")

// resolveLinks resolves the symbolic links in an absolute path with s.readLink. Unlike
// evalExistingSymlinks, it also follows a link whose target does not exist.
func resolveLinks(ctx context.Context, s storage, path string) (string, error) {
	const maxLinks = 40 // as in Linux
	linkCount := 0
	var resolve func(path string) (string, error)
	resolve = func(path string) (string, error) {
		parent, name := filepath.Split(trimSeparators(path))
		if parent == "" || name == "" {
			return filepath.Clean(path), nil
		}
		parent, err := resolve(parent)
		path, target := filepath.Join(parent, name), ""
		if err == nil {
			target, err = s.readLink(ctx, path)
		}
		switch {
		case linkCount > maxLinks, name == ".." && errors.Is(err, fs.ErrNotExist):
			return path, errUnresolvableLink
		case target == "":
			return path, err
		}
		linkCount++
		return resolve(makeAbsolute(parent, target))
	}
	resolved, err := resolve(path)
	if errors.Is(err, fs.ErrNotExist) {
		return resolved, nil
	}
	return resolved, err
}

// trimSeparators returns path without its trailing separators.
func trimSeparators(path string) string {
	return strings.TrimRightFunc(path, func(r rune) bool { return r == '/' || r == filepath.Separator })
}

// relativePath returns the clean path relative to dir, slash-separated, and reports
// whether it is dir or is inside dir.
func relativePath(dir, path string) (name string, ok bool) {
	name, err := filepath.Rel(dir, path)
	return filepath.ToSlash(name), err == nil && filepath.IsLocal(name)
}

func pathExists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// isCaseOnlyRename reports whether oldPath and newPath differ only in the case of
// their last element, and are one directory entry on a case-insensitive file system.
func isCaseOnlyRename(oldPath, newPath string) bool {
	if oldPath == newPath || filepath.Dir(oldPath) != filepath.Dir(newPath) || !strings.EqualFold(oldPath, newPath) {
		return false
	}
	oldInfo, _ := os.Lstat(oldPath) // os.SameFile is false for nil
	newInfo, _ := os.Lstat(newPath)
	return os.SameFile(oldInfo, newInfo) && !(hasExactEntry(oldPath) && hasExactEntry(newPath)) // two entries are hard links
}

// hasExactEntry reports whether the parent of path lists it in exactly this case.
func hasExactEntry(path string) bool {
	entries, _ := os.ReadDir(filepath.Dir(path))
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == filepath.Base(path) })
}

// Opening without following links

// openRoot opens the directory at path, which must be resolved.
func (d *diskStorage) openRoot(path string) (*os.Root, error) {
	if !d.confined {
		return os.OpenRoot(path + string(filepath.Separator)) // the separator prevents opening a pipe
	}
	for _, root := range d.roots {
		name, ok := relativePath(root.path, path)
		if !ok {
			continue
		}
		dir := root.handle
		for element := range strings.SplitSeq(name, "/") {
			child, err := openRootNoFollow(dir, element)
			if dir != root.handle {
				dir.Close()
			}
			if err != nil {
				return nil, err
			}
			dir = child
		}
		return dir, nil
	}
	if d.allowsGrants {
		return openOutsideRoot(path)
	}
	return nil, newNotRegularError("a directory") // path is the parent of a root that was opened as a file
}

// openOutsideRoot is openRoot for a path in no allowed directory. It starts at the root of the
// file system, or below the last ancestor that the user may traverse but not list.
func openOutsideRoot(path string) (*os.Root, error) {
	if filepath.Dir(path) == path {
		return os.OpenRoot(path)
	}
	parent, err := openOutsideRoot(filepath.Dir(path))
	if errors.Is(err, fs.ErrPermission) {
		return os.OpenRoot(path + string(filepath.Separator))
	} else if err != nil {
		return nil, err
	}
	defer parent.Close()
	return openRootNoFollow(parent, filepath.Base(path))
}

// createRoot is like openRoot, but first creates path and its missing ancestors. It
// returns the directories that it created, outermost first, also on failure.
func (d *diskStorage) createRoot(path string) (dir *os.Root, created []string, err error) {
	dir, err = d.openRoot(path)
	if !errors.Is(err, fs.ErrNotExist) || filepath.Dir(path) == path {
		return dir, nil, err
	}
	parent, created, err := d.createRoot(filepath.Dir(path))
	if err != nil {
		return nil, created, err
	}
	defer parent.Close()
	if err := parent.Mkdir(filepath.Base(path), 0o777); err == nil {
		created = append(created, path)
		syncRoot(parent) // otherwise a power failure could lose lines that are moved into path
	} else if !errors.Is(err, fs.ErrExist) {
		return nil, created, err
	}
	dir, err = openRootNoFollow(parent, filepath.Base(path))
	return dir, created, err
}

func (d *diskStorage) removeEmptyDirectories(paths []string) {
	for _, path := range slices.Backward(paths) {
		if parent, err := d.openRoot(filepath.Dir(path)); err == nil {
			if info, err := parent.Lstat(filepath.Base(path)); err == nil && info.IsDir() {
				removeEntry(parent, filepath.Base(path))
			}
			parent.Close()
		}
	}
}

// openCommonAncestor opens the innermost directory that contains the resolved paths
// a and b, and returns both paths relative to it.
func (d *diskStorage) openCommonAncestor(a, b string) (ancestor *os.Root, nameA, nameB string, err error) {
	for path := a; path != filepath.Dir(path); {
		path = filepath.Dir(path)
		if nameB, ok := relativePath(path, b); ok && (!d.confined || d.allowsGrants || d.namesInRoots(path) != nil) {
			nameA, _ = relativePath(path, a)
			ancestor, err = d.openRoot(path)
			return ancestor, nameA, nameB, err
		}
	}
	return nil, "", "", errors.New("the two paths are in different root directories of the workspace")
}

// openRootNoFollow opens the subdirectory name of dir. Unlike dir.OpenRoot, it
// fails if name is a symbolic link, or is replaced during the call.
func openRootNoFollow(dir *os.Root, name string) (*os.Root, error) {
	if name == "." {
		return dir.OpenRoot(name)
	}
	entry, err := lstatNonSymlink(dir, name)
	if err != nil {
		return nil, err
	}
	child, err := dir.OpenRoot(name + "/.") // the suffix prevents opening a pipe
	if err != nil {
		return nil, err
	}
	if opened, err := child.Stat("."); err != nil || !os.SameFile(entry, opened) {
		child.Close()
		return nil, errConcurrentWrite
	}
	return child, nil
}

// openFileNoFollow opens the regular file name in dir. Unlike dir.OpenFile, it
// fails if name is a symbolic link.
func openFileNoFollow(dir *os.Root, name string, flag int) (*os.File, fs.FileInfo, error) {
	for range maxAttempts {
		entry, err := lstatNonSymlink(dir, name)
		if err == nil {
			err = checkRegular(entry)
		}
		if err != nil {
			return nil, nil, err
		}
		file, opened, err := requireRegular(dir.OpenFile(name, flag|openNonBlocking, 0))
		if err != nil || os.SameFile(entry, opened) {
			return file, opened, err
		}
		file.Close() // name was replaced after the lstat
	}
	return nil, nil, errConcurrentWrite
}

// lstatNonSymlink is dir.Lstat for an element of a resolved path. A symbolic link
// there is either dangling (fs.ErrNotExist) or was created after the path was
// resolved (errConcurrentWrite).
func lstatNonSymlink(dir *os.Root, name string) (fs.FileInfo, error) {
	info, err := dir.Lstat(name)
	if err != nil || info.Mode()&fs.ModeSymlink == 0 {
		return info, err
	}
	if _, err := os.Stat(filepath.Join(dir.Name(), name)); errors.Is(err, fs.ErrNotExist) {
		return nil, fs.ErrNotExist
	}
	return nil, errConcurrentWrite
}
