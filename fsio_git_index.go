package hashline

// This file reads the list of tracked paths from git's index, in the format of
// gitformat-index(5). It does not verify the checksum; nor does git, except in fsck.

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync"
)

var errInvalidGitIndex = errors.New("git's index is corrupt, or has an unknown format")

// A gitIndex has the paths that a working tree tracks. It reads them on first use, and
// is safe for concurrent use. The nil index is empty.
type gitIndex struct {
	depth      int // the number of elements of an ignoreMatcher that lead to the working tree
	ignoreCase bool
	getPaths   func() ([]string, error) // sorted, and in lower case if ignoreCase is set
}

// newGitIndex returns the index of the git directory whose files open opens.
func newGitIndex(open func(name string) (fileReader, error), depth int, ignoreCase bool) *gitIndex {
	return &gitIndex{depth, ignoreCase, sync.OnceValues(func() ([]string, error) {
		paths, err := readTrackedPaths(open)
		for i := 0; ignoreCase && i < len(paths); i++ {
			paths[i] = strings.ToLower(paths[i])
		}
		slices.Sort(paths)
		return paths, err
	})}
}

// tracks reports whether the path with elements is a tracked file, a submodule, or a
// directory that contains one. A directory that a sparse index lists as a whole is
// not checked out, so any file in it counts as untracked.
func (x *gitIndex) tracks(elements []string) (bool, error) {
	if x == nil {
		return false, nil
	}
	paths, err := x.getPaths()
	path := strings.Join(elements[x.depth:], "/")
	if x.ignoreCase {
		path = strings.ToLower(path)
	}
	_, isListed := slices.BinarySearch(paths, path)
	i, _ := slices.BinarySearch(paths, path+"/")
	return isListed || i < len(paths) && strings.HasPrefix(paths[i], path+"/"), err
}

// readTrackedPaths returns the paths in the index, and in the shared index if it is split.
func readTrackedPaths(open func(name string) (fileReader, error)) ([]string, error) {
	index, err := readIndexFile(open("index"))
	if errors.Is(err, fs.ErrNotExist) { // nothing has been added yet
		return nil, nil
	}
	if err != nil || strings.Trim(string(index.sharedHash), "\x00") == "" {
		return index.paths, err
	}
	shared, err := readIndexFile(open("sharedindex." + hex.EncodeToString(index.sharedHash)))
	if err != nil {
		return nil, err
	}
	if len(index.deletions) > 0 && !clearMarkedPaths(shared.paths, index.deletions) {
		return nil, errInvalidGitIndex
	}
	return append(shared.paths, index.paths...), nil
}

// An indexFile is the content of one index file. In a split index, an entry that replaces
// one of the shared index has the path "".
type indexFile struct {
	paths      []string
	sharedHash []byte // names the shared index; empty or all zeros if there is none
	deletions  []byte // starts with the bitmap of the entries to delete from the shared index
}

// readIndexFile takes the results of an open call, and parses the file. An index does not
// state its hash function, but its lengths are consistent with only one.
func readIndexFile(r fileReader, err error) (indexFile, error) {
	data, err := readRawFile(r, err)
	if err != nil {
		return indexFile{}, err
	}
	for _, hashSize := range [...]int{sha1.Size, sha256.Size} {
		if index, ok := parseIndexFile(data, hashSize); ok {
			return index, nil
		}
	}
	return indexFile{}, errInvalidGitIndex
}

// parseIndexFile parses an index of version 2, 3 or 4. The result aliases data.
func parseIndexFile(data []byte, hashSize int) (index indexFile, ok bool) {
	const headerSize, extensionHeaderSize = 12, 8
	if len(data) < headerSize+hashSize || !hasAnyPrefix(unsafeString(data), "DIRC\x00\x00\x00\x02", "DIRC\x00\x00\x00\x03", "DIRC\x00\x00\x00\x04") {
		return index, false
	}
	isCompressed, entryCount := data[7] == 4, binary.BigEndian.Uint32(data[8:])
	rest := data[headerSize : len(data)-hashSize]
	path, pathBudget := "", 16*int64(len(data)) // bounds the expansion of compressed paths
	for range entryCount {
		path, rest, ok = parseIndexEntry(rest, hashSize, isCompressed, path)
		if pathBudget -= int64(len(path)); !ok || pathBudget < 0 {
			return index, false
		}
		index.paths = append(index.paths, path)
	}
	for len(rest) >= extensionHeaderSize {
		signature, size := string(rest[:4]), binary.BigEndian.Uint32(rest[4:])
		if rest = rest[extensionHeaderSize:]; int64(size) > int64(len(rest)) {
			return index, false
		}
		isOptional := 'A' <= signature[0] && signature[0] <= 'Z'
		if signature == "link" && int(size) >= hashSize {
			index.sharedHash, index.deletions = rest[:hashSize], rest[hashSize:size]
		} else if !isOptional && signature != "sdir" {
			return index, false
		}
		rest = rest[size:]
	}
	return index, len(rest) == 0
}

// parseIndexEntry returns the path of the entry at the start of data, and the data after
// that entry. If isCompressed is set, the path is stored as a change to previousPath.
func parseIndexEntry(data []byte, hashSize int, isCompressed bool, previousPath string) (path string, rest []byte, ok bool) {
	const statSize, extendedFlag, lengthMask = 40, 0x4000, 0xFFF
	offset := statSize + hashSize + 2
	if len(data) < offset+2 {
		return "", nil, false
	}
	flags := int(binary.BigEndian.Uint16(data[offset-2:]))
	if flags&extendedFlag != 0 {
		offset += 2
	}
	prefix := ""
	if isCompressed { // the number of bytes to remove, as a big-endian varint that adds 1 for each continuation
		removedCount := -1
		for hasMore := true; hasMore; offset++ {
			if offset == len(data) || removedCount > len(previousPath)>>7 {
				return "", nil, false
			}
			removedCount, hasMore = (removedCount+1)<<7|int(data[offset]&0x7F), data[offset] > 0x7F
		}
		prefix = previousPath[:max(len(previousPath)-removedCount, 0)]
	}
	suffix, _, _ := strings.Cut(unsafeString(data[offset:]), "\x00")
	path, offset = prefix+suffix, offset+len(suffix)+1
	if !isCompressed {
		offset = (offset + 7) &^ 7 // padding
	}
	if offset > len(data) || flags&lengthMask != min(len(path), lengthMask) {
		return "", nil, false
	}
	return path, data[offset:], true
}

// clearMarkedPaths sets paths[i] to "" for each bit i that is set in bitmap, and reports
// whether bitmap is valid. It has git's EWAH encoding: after a header, each marker word
// describes a run of words whose bits are all equal, and counts the literal words after it.
func clearMarkedPaths(paths []string, bitmap []byte) bool {
	const headerSize, wordSize, wordBits = 8, 8, 64
	if len(bitmap) < headerSize || int64(binary.BigEndian.Uint32(bitmap[4:])) > int64(len(bitmap)-headerSize)/wordSize {
		return false
	}
	literalCount := uint64(0)
	for i := range int(binary.BigEndian.Uint32(bitmap[4:])) {
		word, wordCount := binary.BigEndian.Uint64(bitmap[headerSize+i*wordSize:]), uint64(1)
		if literalCount > 0 {
			literalCount--
		} else {
			word, wordCount, literalCount = -(word & 1), uint64(uint32(word>>1)), word>>33
		}
		bitCount := min(wordCount*wordBits, uint64(len(paths)))
		for bit := range bitCount {
			if word>>(bit%wordBits)&1 != 0 {
				paths[bit] = ""
			}
		}
		paths = paths[bitCount:]
	}
	return literalCount == 0
}
