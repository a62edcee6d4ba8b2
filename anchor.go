package hashline

import (
	"strconv"
	"strings"
)

// An Anchor names a line as it was displayed: "5#ZSTX" is line 5 with hash ZSTX.
// The zero Anchor is "none". See also [BOF] and [EOF].
//
// A relative anchor, such as "5#ZSTX>return", names a line in the span of line 5: the one line
// that contained the quoted text, trimmed, when 5#ZSTX was displayed. "5#ZSTX>" names the blank
// line that ends the span. A line's span is that line and those below it, up to 10 in all. It ends
// after a blank line, before a line that contains or is contained in another of its lines, and
// before a line that resembles a row or a note. Relative anchors need a [Workspace] without
// plain hashes; with [Options.SparseAnchors], they are how most lines are cited.
type Anchor struct {
	Line  int    // from 1
	Hash  string // four letters, or the last two of them
	Quote string `json:",omitempty"` // the suffix of a relative anchor, from its '>' on
}

// A Line is a line of a file, whole and without its line ending, and the anchor
// that it was displayed with.
type Line struct {
	Anchor Anchor
	Text   string
}

// A Move says that the line displayed as Anchor had become line Line.
type Move struct {
	Anchor Anchor
	Line   int
}

// BOF and EOF are the start and the end of a file. An [Edit] takes either as an
// insertion point, and EOF also as the end of a range.
var BOF, EOF = Anchor{Hash: "BOF"}, Anchor{Hash: "EOF"}

// ParseAnchor parses LINE#HASH, with four letters or two, LINE#HASH>text, or BOF
// or EOF, in either case: what [Anchor.String] returns for any anchor that has a hash.
// It ignores what gets copied along with an anchor: a leading '+', '>' or
// space, and a ":text" after the hash. Its errors wrap [ErrInvalid].
func ParseAnchor(s string) (Anchor, error) {
	if boundary := (Anchor{Hash: strings.ToUpper(strings.TrimSpace(s))}); boundary.isFileBoundary() {
		return boundary, nil
	}
	head, suffix := splitAnchorSuffix(s)
	if !strings.HasPrefix(suffix, ">") {
		suffix = ""
	}
	number, hash, found := strings.Cut(head, "#")
	line, err := strconv.ParseUint(number, 10, 31)
	_, isHash := parseHash(hash)
	var problem string
	switch {
	case err == nil && !found:
		problem = "a line number alone cannot be checked"
	case !found:
		problem = "it has no '#'"
	case err != nil || line == 0:
		problem = "it does not begin with a line number, counted from 1"
	case hasSeveralLines(suffix):
		problem = "the text after '>' has several lines"
	case !isHash:
		problem = "a hash is four or two of the letters " + hashAlphabet
	default:
		return Anchor{int(line), strings.ToUpper(hash), suffix}, nil
	}
	return Anchor{}, invalidf("%.40q is not an anchor: %s. Copy LINE#HASH from a row, as in 5#ZSTX", s, problem)
}

// splitAnchorSuffix splits s, less any leading row mark, before the ':' or '>' that follows its hash.
func splitAnchorSuffix(s string) (head, suffix string) {
	head = strings.TrimLeft(s, "+> \t")
	if i := strings.IndexAny(head, ":>"); i >= 0 {
		head, suffix = head[:i], head[i:]
	}
	return strings.TrimSpace(head), suffix
}

// hasSeveralLines reports whether quote, which is trimmed before use, cannot be part of one line.
func hasSeveralLines(quote string) bool { return strings.Contains(strings.TrimSpace(quote), "\n") }

// String returns LINE#HASH and any Quote, or the hash alone if a has no line number.
func (a Anchor) String() string {
	if a.Line == 0 {
		return a.Hash + a.Quote
	}
	return strconv.Itoa(a.Line) + "#" + a.Hash + a.Quote
}

func (a Anchor) isZero() bool         { return a == Anchor{} }
func (a Anchor) isFileBoundary() bool { return a == BOF || a == EOF }

const (
	hashAlphabet    = "ZPMQVRWSNKTXJBYH"
	longHashLength  = 4 // letters
	shortHashLength = 2
)

// appendHash appends the last hashLength letters of hash to b.
func appendHash(b []byte, hash uint16, hashLength int) []byte {
	if hashLength == longHashLength {
		b = append(b, hashAlphabet[hash>>12], hashAlphabet[hash>>8&15])
	}
	return append(b, hashAlphabet[hash>>4&15], hashAlphabet[hash&15])
}

// parseHash is the inverse of appendHash. It accepts either case.
func parseHash(letters string) (hash uint16, ok bool) {
	if len(letters) != longHashLength && len(letters) != shortHashLength {
		return 0, false
	}
	for i := range len(letters) {
		nibble := strings.IndexByte(hashAlphabet, letters[i]&^('a'-'A'))
		if nibble < 0 {
			return 0, false
		}
		hash = hash<<4 | uint16(nibble)
	}
	return hash, true
}

// sameHash reports whether a and b end in the same hashLength letters.
func sameHash(a, b uint16, hashLength int) bool {
	return a == b || hashLength == shortHashLength && byte(a) == byte(b)
}

// findRowPrefix returns the LINE#HASH: prefix of line. It accepts any uppercase ASCII letters as the
// hash, because models make up hashes.
func findRowPrefix(line string) (prefix string, found bool) {
	return findPrefixWithHash(line, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")
}

// isMarkedRow reports whether line looks like a row of a diff or a search.
func isMarkedRow(line string) bool {
	if !hasAnyPrefix(line, "+", "-", ">", " ") {
		return false
	}
	_, found := findPrefixWithHash(line[1:], hashAlphabet+" ")
	return found
}

// findPrefixWithHash returns the LINE#HASH: prefix of line, if HASH has only characters from hashLetters.
func findPrefixWithHash(line, hashLetters string) (prefix string, found bool) {
	afterNumber := strings.TrimLeft(line, "0123456789")
	hash, hasSign := strings.CutPrefix(afterNumber, "#")
	if afterNumber == line || !hasSign {
		return "", false
	}
	rest := strings.TrimLeft(hash, hashLetters)
	if hashLength := len(hash) - len(rest); hashLength != longHashLength && hashLength != shortHashLength || !strings.HasPrefix(rest, ":") {
		return "", false
	}
	return line[:len(line)-len(rest)+1], true
}

const maxSpanLines = 10

// An anchorSpan accumulates the span of a line, as [Anchor] defines it. No line of a span
// contains another non-blank one, so quoting a whole line always identifies it. The renderer
// and the resolver both use this type, and therefore agree. The zero value is an empty span.
type anchorSpan struct {
	lines    [maxSpanLines]string // trimmed
	byteSets [maxSpanLines]byteSet
	length   int
}

// isOpen reports whether the span could take another line.
func (s *anchorSpan) isOpen() bool {
	return s.length == 0 || s.length < maxSpanLines && s.lines[s.length-1] != ""
}

// add makes line the next line of the span if it belongs there, and otherwise the first line
// of a new span. It reports whether line is the first.
func (s *anchorSpan) add(line string) (isFirst bool) {
	trimmed := strings.TrimSpace(line)
	set := newByteSet(trimmed)
	if !s.isOpen() || trimmed != "" && (resemblesReplyText(line, trimmed) || s.overlaps(trimmed, set)) {
		s.length = 0
	}
	s.lines[s.length], s.byteSets[s.length] = trimmed, set
	s.length++
	return s.length == 1
}

// overlaps reports whether line contains a line of s, or is contained in one. set is newByteSet(line).
func (s *anchorSpan) overlaps(line string, set byteSet) bool {
	for i, other := range s.byteSets[:s.length] {
		if other.containsAll(set) && strings.Contains(s.lines[i], line) || set.containsAll(other) && strings.Contains(line, s.lines[i]) {
			return true
		}
	}
	return false
}

// A byteSet is a Bloom filter of the bytes of a string. It rules out most substring tests
// between the lines of a span, which makes rendering a sparse page 1.3 times as fast.
type byteSet uint64

// singleByteSets has the set of each byte.
var singleByteSets = func() (sets [256]byteSet) {
	const usedBitCount = 59 // with 64, the common '}' and '=' would share a bit
	for c := range sets {
		sets[c] = 1 << (c % usedBitCount)
	}
	return sets
}()

func newByteSet(s string) (set byteSet) {
	const blockSize = 8
	sets := &singleByteSets
	if len(s) < blockSize {
		for i := range len(s) {
			set |= sets[s[i]]
		}
		return set
	}
	for i := 0; i < len(s); i += blockSize {
		b := s[min(i, len(s)-blockSize):][:blockSize] // the last block overlaps the previous one
		set |= sets[b[0]] | sets[b[1]] | sets[b[2]] | sets[b[3]] | sets[b[4]] | sets[b[5]] | sets[b[6]] | sets[b[7]]
	}
	return set
}

func (s byteSet) containsAll(other byteSet) bool { return other&^s == 0 }

// resemblesReplyText reports whether line, printed without an anchor, could be mistaken for a
// row, a note or an ellipsis. trimmed is line without surrounding white space, and is not empty.
func resemblesReplyText(line, trimmed string) bool {
	switch trimmed[0] {
	case '[':
		return line[0] == '[' && strings.HasSuffix(trimmed, "]")
	case '.', "…"[0]:
		return trimmed == "..." || trimmed == "…"
	case 'E', 'N', 'T', '<':
		return hasAnyPrefix(line, "Edit ", "Note:", "No matches", "Nothing was", "Total:", "<diff>", "</diff>")
	case '+', '-', '>', '0', '1', '2', '3', '4', '5', '6', '7', '8', '9':
		_, isRow := findRowPrefix(strings.TrimLeft(trimmed, "+-> "))
		return isRow || isMarkedRow(trimmed)
	}
	return false
}
