//go:build !linux

package hashline

import "os"

// startWriteback does nothing; see fsio_linux.go.
func startWriteback(*os.File) {}

// newNativeDirectory converts the results of an OpenRoot call to a directory, which owns root.
func newNativeDirectory(root *os.Root, err error) (directory, error) {
	if err != nil {
		return nil, err
	}
	return rootDirectory{root}, nil
}

// A rootDirectory is the portable implementation of directory on disk.
type rootDirectory struct{ root *os.Root }

func (d rootDirectory) list() ([]dirEntry, error) {
	file, err := d.root.Open(".")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return convertDirEntries(file.ReadDir(-1))
}

func (d rootDirectory) openSubdirectory(name string) (directory, error) {
	child, err := openRootNoFollow(d.root, name)
	return rootDirectory{child}, err
}

func (d rootDirectory) open(name string) (fileReader, error) {
	return newFileReader(openFileNoFollow(d.root, name, os.O_RDONLY))
}

func (d rootDirectory) close() { d.root.Close() }
