package hashline

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A ledgerStore persists each history in its own file, so that a ledger outlives its process.
// A history file also serves as the history's lock. It contains a historyHeader, the
// fingerprints of the current version, and the encoded versions, but neither the text nor the
// name of the user's file.
//
// History files are written in place and never synced. A section that a crash has left
// incomplete fails its checksum, and is treated as missing.
type ledgerStore struct{ dir string }

const (
	// storeFormat is part of the store directory's name. It must change whenever the encoding, the
	// digest algorithm or the fingerprint algorithm changes.
	storeFormat       = "v4"
	historyFileSuffix = ".ledger"
	maxHistoryAge     = 30 * 24 * time.Hour
	diskBlockSize     = 4096 // minimum disk usage of a file, in bytes
)

// A historyHeader begins each history file. Its fields are exported for package encoding/binary.
type historyHeader struct {
	PathDigest                           uint64 // digest of the resolved path of the user's file
	VersionDigest                        uint64 // digest of the version that the fingerprints describe
	FingerprintSize, FingerprintChecksum uint64
	VersionsSize, VersionsChecksum       uint64
}

const historyHeaderSize = 6 * 8

// A storedHistory is a history file that is open and locked.
type storedHistory struct {
	file   *os.File
	size   int64
	header historyHeader
}

// openLedgerStore returns a store in a private, writable subdirectory of dir, which it creates if necessary.
func openLedgerStore(dir string) (*ledgerStore, error) {
	dir, err := filepath.Abs(dir)
	s := &ledgerStore{filepath.Join(dir, fmt.Sprintf("%s-user-%d", storeFormat, max(os.Getuid(), 0)))}
	if err == nil {
		err = s.prepareDirectory()
	}
	if err != nil {
		return nil, s.wrapError(err)
	}
	return s, nil
}

// prepareDirectory creates s.dir if necessary, and checks that it is private and writable.
func (s *ledgerStore) prepareDirectory() error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	info, err := os.Lstat(s.dir)
	if parent, parentErr := os.Lstat(filepath.Dir(s.dir)); cmp.Or(err, parentErr) != nil || !info.IsDir() || !isPrivateDirectory(info, parent) {
		return errors.New("other users can modify the directory")
	}
	// Permission bits do not show whether a sandbox denies writes, so open a probe file. The
	// free-space test is slower, so it runs only while the probe file is empty: on first use, and
	// after a failed save.
	probe, info, err := openOrCreate(s.probePath())
	if err != nil {
		return err
	}
	defer probe.Close()
	if info.Size() > 0 {
		return nil
	}
	if _, err := probe.Write(make([]byte, 4*chunkSize)); err != nil {
		probe.Truncate(0)
		return err
	}
	return probe.Truncate(1)
}

func openOrCreate(path string) (*os.File, fs.FileInfo, error) {
	return requireRegular(os.OpenFile(path, os.O_RDWR|os.O_CREATE|openNonBlocking, 0o600))
}

func (s *ledgerStore) probePath() string { return filepath.Join(s.dir, "probe") }

var errStore = errors.New("ledger store failed")

// wrapError returns an errStore with the message of err. It does not wrap err,
// which callers would mistake for an error about the user's file.
func (s *ledgerStore) wrapError(err error) error {
	return errorf(errStore, "cannot store the ledger in %s: %v. Use a writable directory", s.dir, err)
}

// load locks the history file of path and decodes it. A missing or corrupt file
// gives an empty history. The caller must call save.
func (s *ledgerStore) load(ctx context.Context, path string) (*storedHistory, fileHistory, error) {
	pathDigest := computeDigest(path)
	name := filepath.Join(s.dir, fmt.Sprintf("%016x%s", pathDigest, historyFileSuffix))
	open := func() (*os.File, fs.FileInfo, error) { return openOrCreate(name) }
	lstat := func() (fs.FileInfo, error) { return os.Lstat(name) }
	if info, err := lstat(); err == nil && !isUsableHistoryFile(info) {
		os.RemoveAll(name)
	}
	// On a file system without locks this proceeds unlocked: a lost update only causes a refusal.
	file, info, err := lockFile(ctx, open, lstat, tryLock)
	if errors.Is(err, fs.ErrNotExist) && s.prepareDirectory() == nil { // s.dir was deleted
		file, info, err = lockFile(ctx, open, lstat, tryLock)
	}
	if err != nil {
		return nil, fileHistory{}, cmp.Or(ctx.Err(), s.wrapError(err))
	}
	stored := &storedHistory{file, info.Size(), historyHeader{PathDigest: pathDigest}}
	header, history := stored.readVersions()
	if history.isEmpty() {
		return stored, history, nil
	}
	stored.header = header
	if stored.hasFingerprintsOf(&history) {
		lineCount := history.currentVersion().lineCount
		history.loadFingerprints = func() []fingerprint { return stored.readFingerprints(lineCount) }
	}
	return stored, history, nil
}

func isUsableHistoryFile(info fs.FileInfo) bool {
	return info.Mode().IsRegular() && info.Mode()&0o600 == 0o600 && info.Size() <= maxFileSize
}

func (s *storedHistory) hasFingerprintsOf(history *fileHistory) bool {
	return history.hasCurrentDigest(s.header.VersionDigest) && s.header.FingerprintSize > 0
}

// readSection reads size bytes at offset. It returns nil if the read fails or the data does
// not match checksum.
func (s *storedHistory) readSection(offset, size, checksum uint64) []byte {
	data := make([]byte, size)
	if _, err := s.file.ReadAt(data, int64(offset)); err != nil || xxh64(data) != checksum {
		return nil
	}
	return data
}

// readVersions returns the file's header and history. The history is empty if
// the file is corrupt or belongs to another path.
func (s *storedHistory) readVersions() (h historyHeader, _ fileHistory) {
	err := binary.Read(s.file, binary.LittleEndian, &h)
	size := uint64(s.size)
	hasValidSize := max(h.FingerprintSize, h.VersionsSize) <= size && historyHeaderSize+h.FingerprintSize+h.VersionsSize == size
	if err != nil || !hasValidSize || h.PathDigest != s.header.PathDigest {
		return h, fileHistory{}
	}
	return h, decodeHistory(s.readSection(historyHeaderSize+h.FingerprintSize, h.VersionsSize, h.VersionsChecksum))
}

// readFingerprints returns the stored fingerprints, or nil if they are corrupt or their count
// is not lineCount.
func (s *storedHistory) readFingerprints(lineCount int) []fingerprint {
	fingerprints := decodeFingerprints(s.readSection(historyHeaderSize, s.header.FingerprintSize, s.header.FingerprintChecksum))
	if len(fingerprints) != lineCount {
		return nil
	}
	return fingerprints
}

// save writes history to stored.file, or removes the file if history is empty. It then closes
// the file, which releases the lock.
func (s *ledgerStore) save(stored *storedHistory, history *fileHistory) error {
	if history.isEmpty() {
		removeLocked(stored.file)
		return nil
	}
	defer stored.file.Close()
	size, err := stored.write(history)
	if err != nil {
		os.Truncate(s.probePath(), 0)
		return s.wrapError(err)
	}
	// prune lists the whole directory, so call it at random, on average once per 2 MiB of growth.
	if rand.N[int64](2<<20) < max(size, diskBlockSize)-stored.size {
		s.prune()
	}
	return nil
}

// write writes history.versions to s.file, and the current version's fingerprints unless they
// are already stored. It returns the new file size.
func (s *storedHistory) write(history *fileHistory) (int64, error) {
	h := s.header
	var fingerprints []byte
	if !s.hasFingerprintsOf(history) {
		fingerprints = encodeFingerprints(history.currentFingerprints())
		h.VersionDigest = history.currentVersion().digest
		h.FingerprintSize, h.FingerprintChecksum = uint64(len(fingerprints)), xxh64(fingerprints)
	}
	versions := appendHistory(make([]byte, 0, h.VersionsSize+512), history)
	h.VersionsSize, h.VersionsChecksum = uint64(len(versions)), xxh64(versions)
	header, err := binary.Append(nil, binary.LittleEndian, h)
	versionsOffset := int64(historyHeaderSize + h.FingerprintSize)
	size := versionsOffset + int64(len(versions))

	_, fingerprintErr := s.file.WriteAt(fingerprints, historyHeaderSize)
	_, versionsErr := s.file.WriteAt(versions, versionsOffset)
	_, headerErr := s.file.WriteAt(header, 0)
	err = cmp.Or(err, fingerprintErr, versionsErr, headerErr)
	if err == nil && size < s.size {
		err = s.file.Truncate(size)
	}
	return size, err
}

// prune removes the history files that are older than maxHistoryAge, and the oldest files in
// excess of a total size of maxLedgerBytes. It skips locked files.
func (s *ledgerStore) prune() {
	entries, _ := os.ReadDir(s.dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && strings.HasSuffix(entry.Name(), historyFileSuffix) {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var totalSize int64
	for _, info := range files {
		totalSize += max(info.Size(), diskBlockSize)
		if totalSize <= maxLedgerBytes && time.Since(info.ModTime()) < maxHistoryAge {
			continue
		}
		f, err := os.Open(filepath.Join(s.dir, info.Name()))
		switch {
		case err != nil:
		case tryLock(f) == lockBusy:
			f.Close()
		default:
			removeLocked(f)
		}
	}
}

const encodedFingerprintSize = 24

// encodeFingerprints returns the fields of each fingerprint in little-endian order.
func encodeFingerprints(fingerprints []fingerprint) []byte {
	data, le := make([]byte, 0, len(fingerprints)*encodedFingerprintSize), binary.LittleEndian
	for _, f := range fingerprints {
		data = le.AppendUint64(data, f.content)
		data = le.AppendUint32(data, f.indent)
		data = le.AppendUint32(data, f.spacing)
		data = le.AppendUint32(data, f.name)
		data = le.AppendUint16(data, f.depth)
		data = le.AppendUint16(data, uint16(f.kind))
	}
	return data
}

// decodeFingerprints is the inverse of encodeFingerprints.
func decodeFingerprints(data []byte) []fingerprint {
	fingerprints, le := make([]fingerprint, len(data)/encodedFingerprintSize), binary.LittleEndian
	for i := range fingerprints {
		b := data[i*encodedFingerprintSize:]
		fingerprints[i] = fingerprint{
			content: le.Uint64(b), indent: le.Uint32(b[8:]), spacing: le.Uint32(b[12:]),
			name: le.Uint32(b[16:]), depth: le.Uint16(b[20:]), kind: nestingKind(le.Uint16(b[22:])),
		}
	}
	return fingerprints
}

// appendHistory appends the encoding of h to data.
func appendHistory(data []byte, h *fileHistory) []byte {
	c := historyCodec{data: data}
	c.codeHistory(h)
	return c.data
}

// decodeHistory is the inverse of appendHistory. Invalid data gives an empty history.
func decodeHistory(data []byte) (h fileHistory) {
	c := historyCodec{data: data, decoding: true}
	c.codeHistory(&h)
	if c.failed || len(c.data) > 0 {
		return fileHistory{}
	}
	return h
}

// A historyCodec appends encoded values to data or, if decoding is set, consumes values from
// the start of data. The same methods list the fields for encoding and decoding, so the two
// formats cannot diverge. Each value is 32 bits wide, and each list is prefixed with its
// length.
//
// With varints and one allocation per list instead, a call on a history of 1,000 versions
// takes 1.3 times as long.
type historyCodec struct {
	data     []byte
	decoding bool
	failed   bool // data is not a valid encoding

	// Arenas for the many short lists.
	blocks  lineMap
	ranges  lineSet
	batches []appliedBatch
	rows    []printedRow
}

func (c *historyCodec) codeHistory(h *fileHistory) {
	codeInteger(c, &h.current)
	codeInteger(c, &h.clock)
	c.codeBool(&h.incomplete)
	c.codeLineSet(&h.reverted.undisplayed)
	c.codeLineSet(&h.reverted.reissued)
	for i := range codeLength(c, &h.versions, new([]version)) {
		c.codeVersion(&h.versions[i])
		c.require(h.versions[i].parent < i)
	}
	c.require(0 <= h.current && h.current < len(h.versions) && len(h.versions) <= maxVersions)
}

func (c *historyCodec) codeVersion(v *version) {
	c.codeDigest(&v.digest)
	codeInteger(c, &v.tag)
	codeInteger(c, &v.replyTag)
	codeInteger(c, &v.source)
	codeInteger(c, &v.lineCount)
	codeInteger(c, &v.parent)
	codeInteger(c, &v.lastUsed)
	c.codeBool(&v.allIssued)
	c.codeBool(&v.undoneByEdit)
	c.codeBool(&v.externallyReverted)
	previousEnd := 0
	for i := range codeLength(c, &v.fromParent, &c.blocks) {
		block := &v.fromParent[i]
		codeInteger(c, &block.kind)
		codeInteger(c, &block.old.lo)
		c.codeRange(&block.new, previousEnd)
		block.old.hi, previousEnd = block.old.lo+block.new.len(), block.new.hi
		c.require(0 <= block.old.lo && block.old.lo <= maxFileSize)
	}
	c.require(noVersion <= v.parent && (v.parent == noVersion) == (len(v.fromParent) == 0))
	c.require(0 <= v.lineCount && v.lineCount <= maxFileSize)
	for i := range codeLength(c, &v.batches, &c.batches) {
		c.codeDigest(&v.batches[i].digest)
		c.codeLineSet(&v.batches[i].writtenLines)
	}
	for _, set := range [...]*lineSet{&v.issued, &v.issuedInReply, &v.displayed, &v.whole, &v.truncated, &v.spanHeads} {
		c.codeLineSet(set)
	}
	previousLine := int32(-1)
	for i := range codeLength(c, &v.plainRows, &c.rows) {
		row := &v.plainRows[i]
		codeInteger(c, &row.line)
		codeInteger(c, &row.hash)
		c.require(previousLine < row.line && row.line < maxFileSize)
		previousLine = row.line
	}
}

func (c *historyCodec) require(condition bool) { c.failed = c.failed || !condition }

func codeInteger[T ~uint8 | ~uint16 | ~int32 | ~uint32 | ~int](c *historyCodec, value *T) {
	switch {
	case !c.decoding:
		c.data = binary.LittleEndian.AppendUint32(c.data, uint32(*value))
	case len(c.data) < 4:
		c.failed = true
	default:
		*value, c.data = T(int32(binary.LittleEndian.Uint32(c.data))), c.data[4:]
	}
}

func (c *historyCodec) codeDigest(digest *uint64) {
	low, high := uint32(*digest), uint32(*digest>>32)
	codeInteger(c, &low)
	codeInteger(c, &high)
	*digest = uint64(high)<<32 | uint64(low)
}

func (c *historyCodec) codeBool(flag *bool) {
	encoded := 0
	if *flag {
		encoded = 1
	}
	codeInteger(c, &encoded)
	*flag = encoded != 0
}

// codeRange encodes or decodes r. It sets c.failed if r is invalid or begins before minLine.
func (c *historyCodec) codeRange(r *lineRange, minLine int) {
	codeInteger(c, &r.lo)
	codeInteger(c, &r.hi)
	c.require(minLine <= r.lo && r.lo <= r.hi && r.hi <= maxFileSize)
}

func (c *historyCodec) codeLineSet(set *lineSet) {
	previousEnd := 0
	for i := range codeLength(c, set, &c.ranges) {
		c.codeRange(&(*set)[i], previousEnd)
		previousEnd = (*set)[i].hi
	}
}

// codeLength encodes or decodes the length of list, and returns that length. When decoding, it
// allocates list from arena.
func codeLength[S ~[]T, T any](c *historyCodec, list, arena *S) int {
	length := len(*list)
	codeInteger(c, &length)
	if !c.decoding || length == 0 {
		return length
	}
	if c.require(0 < length && length <= len(c.data)/8); c.failed { // every encoded element has at least 8 bytes
		return 0
	}
	if len(*arena) < length {
		*arena = make(S, max(length, min(len(c.data)/128, 256)))
	}
	*list, *arena = (*arena)[:length:length], (*arena)[length:]
	return length
}
