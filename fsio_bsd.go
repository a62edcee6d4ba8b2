//go:build !linux && !darwin

package hashline

import (
	"io/fs"
	"os"
)

// This file disables the features that only fsio_linux.go and fsio_darwin.go implement.

// Zero disables the readAttributes of fsio_unix.go: extended attributes are not copied on the BSDs.
//
//lint:ignore U1000 Windows has its own readAttributes.
const sysListXattr, sysGetXattr, sysSetXattr, sysRemoveXattr = 0, 0, 0, 0

const hasChangeTime = false

func lstatKey(directory, string, string) (key [5]int64) { return key }
func fstatKey(*os.File, fs.FileInfo) (key [5]int64)     { return key }
