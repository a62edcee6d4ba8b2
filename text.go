package hashline

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"iter"
	"math/bits"
	"slices"
	"sort"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
	"unsafe"
)

const (
	// maxFileSize keeps every offset and line number within an int32.
	maxFileSize = 256 << 20
	// chunkSize is the unit in which files are read and hashed.
	chunkSize = 64 << 10
)

var (
	errBinary   = errorf(ErrBinary, "the file is binary (it has NUL bytes). Only text is supported; save UTF-16 text with a BOM")
	errUTF32    = errorf(ErrBinary, "the file is UTF-32, which is not supported. Convert it to UTF-8")
	errTooLarge = errorf(ErrTooLarge, "the file is over the limit of 256 MiB. Split it, or use a streaming tool")
)

// A text is the content of a file, indexed by line. It is immutable once indexed, so results and the
// ledger can share it. Code in this package identifies a line by its 0-based index; only anchors and
// messages use 1-based line numbers.
type text struct {
	raw        string  // the file's bytes
	body       string  // raw without its BOM, converted to UTF-8 if raw is UTF-16
	bom        string  // identifies the encoding of raw
	separator  byte    // the last byte of every line ending: LF, or CR in a file with no LF
	hasNUL     bool    // body contains NUL bytes, but too few for the file to be classified as binary
	lineStarts []int32 // the offset of each line in body, then len(body)
}

// parseText decodes raw, the bytes of a file, and indexes its lines. It returns an error if raw is not text.
func parseText(raw string) (*text, error) {
	t, err := decodeText(raw)
	if err != nil {
		return nil, err
	}
	t.hasNUL = hasNUL(t.body)
	if t.hasNUL && (isUTF16(t.bom) || isBinaryPrefix(t.body, int64(len(t.body)))) {
		return nil, errBinary
	}
	t.indexLines()
	return &t, nil
}

// decodeText is like parseText, but does not index the lines or check for NUL bytes. A search needs
// neither step for a file with no match.
func decodeText(raw string) (text, error) {
	if isUTF32(raw) {
		return text{}, errUTF32
	}
	bom := detectBOM(raw)
	body, err := decodeBody(raw[len(bom):], bom)
	return text{raw: raw, body: body, bom: bom, separator: detectLineSeparator(body)}, err
}

// splitLines returns s as a text whose lines end in separator.
func splitLines(s string, separator byte) *text {
	t := &text{raw: s, body: s, separator: separator}
	t.indexLines()
	return t
}

func detectLineSeparator(body string) byte {
	if strings.IndexByte(body, '\n') < 0 && strings.IndexByte(body, '\r') >= 0 {
		return '\r'
	}
	return '\n'
}

// isBinaryPrefix reports whether prefix, the start of a file of fileSize bytes, is enough to classify
// the file as binary: prefix contains a NUL and is not valid UTF-8, or its NULs are at least 1% of
// fileSize.
func isBinaryPrefix(prefix string, fileSize int64) bool {
	wholeRunes := prefix
	if int64(len(prefix)) < fileSize && prefix != "" {
		wholeRunes = prefix[:runeStart(prefix, len(prefix)-1)] // the last character may be incomplete
	}
	return hasNUL(prefix) && (!utf8.ValidString(wholeRunes) || int64(strings.Count(prefix, "\x00"))*100 >= fileSize)
}

// indexLines sets t.lineStarts. It scans 64 bytes at a time with SWAR (SIMD within a
// register), which makes the first read of a page 1.2 to 1.3 times as fast as IndexByte does.
func (t *text) indexLines() {
	starts := append(make([]int32, 0, t.countLineEndings(0, len(t.body))+2), 0)
	offset := 0
	for ; offset+64 <= len(t.body); offset += 64 {
		for mask := findByteMask((*[64]byte)(unsafeBytes(t.body[offset:offset+64])), t.separator); mask != 0; mask &= mask - 1 {
			starts = append(starts, int32(offset+bits.TrailingZeros64(mask)+1))
		}
	}
	for int(starts[len(starts)-1]) < len(t.body) {
		offset = t.nextLineStart(offset)
		starts = append(starts, int32(offset))
	}
	t.lineStarts = starts
}

// findByteMask returns a mask in which bit i is set if block[i] is c.
func findByteMask(block *[64]byte, c byte) uint64 {
	const lowBit, lowSevenBits = 0x0101010101010101, 0x7F7F7F7F7F7F7F7F
	const gatherHighBits = 0x0002040810204081 // moves the high bit of each byte into the top byte
	computeWordMask := func(k int) uint64 {
		x := binary.LittleEndian.Uint64(block[8*k:]) ^ lowBit*uint64(c)
		return ^(x&lowSevenBits + lowSevenBits | x | lowSevenBits) * gatherHighBits >> 56 << (8 * k)
	}
	return computeWordMask(0) | computeWordMask(1) | computeWordMask(2) | computeWordMask(3) | computeWordMask(4) | computeWordMask(5) | computeWordMask(6) | computeWordMask(7)
}

// nextLineStart returns the start offset of the line after the line that contains offset, or
// len(t.body) if there is none.
func (t *text) nextLineStart(offset int) int {
	if i := strings.IndexByte(t.body[offset:], t.separator); i >= 0 {
		return offset + i + 1
	}
	return len(t.body)
}

// lineStart returns the offset of the line that contains offset.
func (t *text) lineStart(offset int) int {
	return strings.LastIndexByte(t.body[:offset], t.separator) + 1
}

// countLineEndings returns the number of line endings in t.body[from:to].
func (t *text) countLineEndings(from, to int) int {
	return bytes.Count(unsafeBytes(t.body[from:to]), []byte{t.separator})
}

// trimLineEnding returns s without its final line ending, if it has one.
func (t *text) trimLineEnding(s string) string {
	n := len(s)
	switch {
	case n == 0 || s[n-1] != t.separator:
		return s
	case n > 1 && t.separator == '\n' && s[n-2] == '\r':
		return s[:n-2]
	}
	return s[:n-1]
}

// lacksLineEnding reports whether s ends in an unterminated line.
func (t *text) lacksLineEnding(s string) bool { return s != "" && s[len(s)-1] != t.separator }

func (t *text) lineCount() int { return len(t.lineStarts) - 1 }

func (t *text) allLines() lineRange { return lineRange{0, t.lineCount()} }

// slice returns the lines with indexes in [lo, hi), including their line endings.
func (t *text) slice(lo, hi int) string { return t.body[t.lineStarts[lo]:t.lineStarts[hi]] }

// line returns line i without its ending.
func (t *text) line(i int) string { return t.trimLineEnding(t.slice(i, i+1)) }

// lineIndexAt returns the index of the line that contains offset.
func (t *text) lineIndexAt(offset int) int {
	i, _ := slices.BinarySearch(t.lineStarts, int32(offset)+1)
	return i - 1
}

// lineEndingNear returns the ending for a new line that replaces or adjoins line i,
// or "" if t has no line ending.
func (t *text) lineEndingNear(i int) string {
	for i = min(max(i, 0), t.lineCount()-1); i >= 0; i-- {
		if ending := t.slice(i, i+1)[len(t.line(i)):]; ending != "" {
			return ending
		}
	}
	return ""
}

// hasLine reports whether any line satisfies f.
func (t *text) hasLine(f func(string) bool) bool {
	return t.allLines().containsFunc(func(i int) bool { return f(t.line(i)) })
}

// withLF returns t with LF as every line ending. It may return t.
func (t *text) withLF() *text {
	ending := "\r\n"
	if t.separator == '\r' {
		ending = "\r"
	}
	if !strings.Contains(t.body, ending) {
		return t
	}
	return splitLines(strings.ReplaceAll(t.body, ending, "\n"), '\n')
}

// isLegacyEncoding reports whether t is neither UTF-8 nor UTF-16.
func (t *text) isLegacyEncoding() bool { return !isUTF16(t.bom) && !utf8.ValidString(t.body) }

// size returns the number of bytes of memory that t retains. t may be nil.
func (t *text) size() int {
	switch {
	case t == nil:
		return 0
	case isUTF16(t.bom):
		return len(t.raw) + len(t.body) + capacityBytes(t.lineStarts)
	}
	return len(t.raw) + capacityBytes(t.lineStarts)
}

const (
	bomUTF8    = "\xEF\xBB\xBF"
	bomUTF16LE = "\xFF\xFE"
	bomUTF16BE = "\xFE\xFF"
)

// detectBOM returns the byte order mark that raw begins with, or "".
func detectBOM(raw string) string {
	switch {
	case strings.HasPrefix(raw, bomUTF8):
		return bomUTF8
	case strings.HasPrefix(raw, bomUTF16LE):
		return bomUTF16LE
	case strings.HasPrefix(raw, bomUTF16BE):
		return bomUTF16BE
	}
	return ""
}

func isUTF16(bom string) bool { return bom == bomUTF16LE || bom == bomUTF16BE }

func isUTF32(raw string) bool {
	return strings.HasPrefix(raw, bomUTF16LE+"\x00\x00") || strings.HasPrefix(raw, "\x00\x00"+bomUTF16BE)
}

type byteOrder interface {
	binary.ByteOrder
	binary.AppendByteOrder
}

func selectByteOrder(bom string) byteOrder {
	if bom == bomUTF16BE {
		return binary.BigEndian
	}
	return binary.LittleEndian
}

// decodeBody converts s, the file's bytes after bom, to UTF-8 if bom indicates UTF-16. An unpaired
// surrogate becomes three bytes that are not valid UTF-8, as in WTF-8, so that encodeBody restores s
// exactly.
func decodeBody(s, bom string) (string, error) {
	if !isUTF16(bom) {
		return s, nil
	}
	if len(s)%2 != 0 {
		return "", errorf(ErrBinary, "the file has a UTF-16 BOM but an odd number of bytes, so it is truncated or binary")
	}
	order, out := selectByteOrder(bom), make([]byte, 0, len(s)/2)
	for b := unsafeBytes(s); len(b) > 0; b = b[2:] {
		r := rune(order.Uint16(b))
		if utf16.IsSurrogate(r) && len(b) >= 4 {
			if pair := utf16.DecodeRune(r, rune(order.Uint16(b[2:]))); pair != utf8.RuneError {
				r, b = pair, b[2:]
			}
		}
		if utf16.IsSurrogate(r) {
			out = append(out, 0xED, 0x80|byte(r>>6)&0x3F, 0x80|byte(r)&0x3F)
		} else {
			out = utf8.AppendRune(out, r)
		}
	}
	return unsafeString(out), nil
}

// encodeBody is the inverse of decodeBody, and prepends bom, which must indicate UTF-16. It reports
// false if body has bytes that decodeBody cannot produce.
func encodeBody(body, bom string) (raw string, ok bool) {
	order, out := selectByteOrder(bom), append(make([]byte, 0, 2*len(body)+2), bom...)
	for len(body) > 0 {
		r, size := utf8.DecodeRuneInString(body)
		switch {
		case r > 0xFFFF:
			var high rune
			high, r = utf16.EncodeRune(r)
			out = order.AppendUint16(out, uint16(high))
		case r == utf8.RuneError && size == 1:
			if len(body) < 3 || body[0] != 0xED || body[1]&0xE0 != 0xA0 || body[2]&0xC0 != 0x80 {
				return "", false
			}
			r, size = 0xD000|rune(body[1]&0x3F)<<6|rune(body[2]&0x3F), 3
		}
		out, body = order.AppendUint16(out, uint16(r)), body[size:]
	}
	return unsafeString(out), true
}

// A lineRange is the half-open range of line indexes [lo, hi).
type lineRange struct{ lo, hi int }

func singleLine(i int) lineRange { return lineRange{i, i + 1} }

func (r lineRange) len() int { return r.hi - r.lo }

func (r lineRange) contains(i int) bool { return r.lo <= i && i < r.hi }

func (r lineRange) shift(offset int) lineRange { return lineRange{r.lo + offset, r.hi + offset} }

// containsFunc reports whether any index in r satisfies f.
func (r lineRange) containsFunc(f func(i int) bool) bool {
	for i := r.lo; i < r.hi; i++ {
		if f(i) {
			return true
		}
	}
	return false
}

// intersect returns the intersection of r and other. The length of the result is never negative.
func (r lineRange) intersect(other lineRange) lineRange {
	lo := max(r.lo, other.lo)
	return lineRange{lo, max(lo, min(r.hi, other.hi))}
}

// subtract yields the parts of r that are not in set.
func (r lineRange) subtract(set lineSet) iter.Seq[lineRange] {
	return func(yield func(lineRange) bool) {
		lo := r.lo
		for _, excluded := range set.endingAfter(lo) {
			if excluded.lo >= r.hi {
				break
			}
			if excluded.lo > lo && !yield(lineRange{lo, excluded.lo}) {
				return
			}
			lo = excluded.hi
		}
		if lo < r.hi {
			yield(lineRange{lo, r.hi})
		}
	}
}

// A lineSet is a sorted list of non-empty ranges that neither overlap nor adjoin.
type lineSet []lineRange

// newLineSet returns the union of ranges, which may be in any order.
func newLineSet(ranges ...[]lineRange) lineSet {
	all := slices.Concat(ranges...)
	slices.SortFunc(all, func(a, b lineRange) int { return a.lo - b.lo })
	set := lineSet(all[:0])
	for _, r := range all {
		set = set.add(r)
	}
	return set
}

// add returns s with r appended or merged into its last range. r must not begin before the last range of s.
func (s lineSet) add(r lineRange) lineSet {
	last := len(s) - 1
	switch {
	case r.len() <= 0:
		return s
	case last >= 0 && r.lo <= s[last].hi:
		s[last].hi = max(s[last].hi, r.hi)
		return s
	}
	return append(s, r)
}

// union returns the union of s and other. It modifies neither set, but the result may alias either.
func (s lineSet) union(other lineSet) lineSet {
	switch {
	case len(other) == 0:
		return s
	case len(s) == 0:
		return other
	}
	return newLineSet(s, other)
}

// subtract returns the lines of s that are not in other.
func (s lineSet) subtract(other lineSet) (difference lineSet) {
	for _, r := range s {
		difference = slices.AppendSeq(difference, r.subtract(other))
	}
	return difference
}

// endingAfter returns the ranges of s that contain line i or follow it.
func (s lineSet) endingAfter(i int) lineSet {
	return s[sort.Search(len(s), func(k int) bool { return s[k].hi > i }):]
}

func (s lineSet) contains(i int) bool {
	rest := s.endingAfter(i)
	return len(rest) > 0 && rest[0].lo <= i
}

func (s lineSet) lineCount() (total int) {
	for _, r := range s {
		total += r.len()
	}
	return total
}

func hasNUL(s string) bool { return strings.IndexByte(s, 0) >= 0 }

// isControl reports whether r, within a line, could start another line in a client or
// send a command to a terminal.
func isControl(r rune) bool {
	return r < ' ' && r != '\t' || 0x80 <= r && r <= 0x9F || r == '\u2028' || r == '\u2029'
}

// isDisplayable reports whether rows can display lines unaltered, so that a model can reproduce
// them exactly: lines is valid UTF-8, and has no control character except in an LF or CRLF.
// Skipping ordinary ASCII 8 bytes at a time makes a read 1.5 times as fast.
func isDisplayable(lines string) bool {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	for i := 0; i < len(lines); {
		if i+8 <= len(lines) {
			x := binary.LittleEndian.Uint64(unsafeBytes(lines)[i:])
			isPrintable, isTabOrLF := x+(0x80-' ')*ones, (x+(0x80-'\t')*ones)&^(x+(0x80-'\v')*ones) // in the high bit of each byte
			others := (x | ^(isPrintable | isTabOrLF)) & highBits
			if others == 0 {
				i += 8
				continue
			}
			i += bits.TrailingZeros64(others) / 8
		}
		r, size := utf8.DecodeRuneInString(lines[i:])
		if r == utf8.RuneError && size == 1 || isControl(r) && !hasAnyPrefix(lines[i:], "\n", "\r\n") {
			return false
		}
		i += size
	}
	return true
}

func isASCII(s string) bool {
	for i := range len(s) {
		if s[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

func isBlank(line string) bool { return strings.TrimSpace(line) == "" }

func isNotBlank(line string) bool { return !isBlank(line) }

// isOneOf reports whether set contains c.
func isOneOf(c byte, set string) bool { return strings.IndexByte(set, c) >= 0 }

func hasAnyPrefix(s string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(s, prefix) })
}

// asciiCaseBit is set in a lower-case ASCII letter, and clear in its upper-case form.
const asciiCaseBit = 0x20

// hasPrefixFold reports whether s begins with one of prefixes, ignoring ASCII case.
func hasPrefixFold(s string, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if len(s) >= len(prefix) && s[0]|asciiCaseBit == prefix[0]|asciiCaseBit && strings.EqualFold(s[:len(prefix)], prefix) {
			return true
		}
	}
	return false
}

func appendUnique[T comparable](list []T, element T) []T {
	if slices.Contains(list, element) {
		return list
	}
	return append(list, element)
}

func commonPrefixLength(a, b string) (length int) {
	for length < min(len(a), len(b)) && a[length] == b[length] {
		length++
	}
	return length
}

// runeStart returns the offset of the rune of s that contains offset.
func runeStart(s string, offset int) int {
	for n := 1; n < utf8.UTFMax && offset > 0 && offset < len(s) && !utf8.RuneStart(s[offset]); n++ {
		offset--
	}
	return offset
}

// leadingWhitespace returns the leading spaces and tabs of line, or "" if line has only spaces and tabs.
func leadingWhitespace(line string) string {
	for i := range len(line) {
		if line[i] != ' ' && line[i] != '\t' {
			return line[:i]
		}
	}
	return ""
}

// isIdentifierByte reports whether c is an ASCII letter, digit or underscore, or is not ASCII.
func isIdentifierByte(c byte) bool {
	return c|0x20-'a' < 26 || c-'0' < 10 || c == '_' || c >= utf8.RuneSelf
}

// leadingIdentifier returns the longest prefix of s whose bytes satisfy isIdentifierByte.
func leadingIdentifier(s string) string {
	i := 0
	for i < len(s) && isIdentifierByte(s[i]) {
		i++
	}
	return s[:i]
}

// trailingIdentifier returns the longest suffix of s whose bytes satisfy isIdentifierByte.
func trailingIdentifier(s string) string {
	i := len(s)
	for i > 0 && isIdentifierByte(s[i-1]) {
		i--
	}
	return s[i:]
}

const truncationMarker = "… [clipped: "

// truncateLine returns line as a reply displays it. Control characters and invalid bytes are replaced
// by U+FFFD. If the result exceeds limit bytes, at most limit bytes around the byte offset focus are kept, and
// truncation markers are added.
func truncateLine(line string, limit, focus int) (displayed string, truncated bool) {
	if len(line) <= limit && isDisplayable(line) {
		return line, false
	}
	start, end := 0, len(line)
	if len(line) > limit && focus > limit/2 {
		start = runeStart(line, min(focus-limit/2, len(line)-limit))
	}
	var kept strings.Builder
	for i, r := range line[start:] {
		if isControl(r) {
			r = utf8.RuneError
		}
		if kept.Len()+utf8.RuneLen(r) > limit {
			end = start + i
			break
		}
		kept.WriteRune(r)
	}
	displayed, omittedBytes := kept.String(), len(line)-(end-start)
	if start > 0 {
		displayed = "…" + displayed
	}
	if omittedBytes > 0 {
		displayed += fmt.Sprint(truncationMarker, omittedBytes, " bytes]")
	}
	return displayed, omittedBytes > 0
}

// The functions below are the package's only uses of unsafe.

// unsafeString returns a string that aliases b, which must not change while the string is in use.
func unsafeString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// unsafeBytes returns a slice that aliases s. The slice must not be modified.
func unsafeBytes(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }

// unsafePointer returns the address of the elements of s, for a system call.
func unsafePointer[T any](s []T) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(s)) }

// capacityBytes returns the size in bytes of the backing array of s.
func capacityBytes[T any](s []T) int { return cap(s) * int(unsafe.Sizeof(s[0])) }
