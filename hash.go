package hashline

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"unicode"
	"unicode/utf8"
)

// Hash returns the four-letter hash of a line, given its 1-based number and
// its text. The two-letter form is the last two letters.
//
// Whitespace is ignored. The line number is ignored unless text has no letter
// or number.
//
// This is the plain hash, which the package-level functions display unless that
// anchor already identifies another line. A [Workspace] displays versioned hashes.
func Hash(line int, text string) string {
	hash, _ := new(lineHasher).hashLine(line, text)
	return string(appendHash(nil, hash, longHashLength))
}

// versionedHash returns the hash of the line at a 0-based index in the version with tag.
// The index is hashed so that an anchor with a wrong line number decodes to another tag.
func versionedHash(index int, tag uint16) uint16 {
	var number [4]byte
	binary.LittleEndian.PutUint32(number[:], uint32(index+1))
	return uint16(xxh32(number[:], 0)) + tag
}

// A lineHasher hashes lines with a reusable buffer. The zero value is ready to use.
type lineHasher struct{ buffer []byte }

// hashLine returns the numeric value of Hash(line, text), and the classes in text.
func (h *lineHasher) hashLine(line int, text string) (uint16, characterClass) {
	stripped, classes := h.stripWhitespace(text)
	seed := uint32(line)
	if classes&classWord != 0 {
		seed = 0
	}
	return uint16(xxh32(stripped, seed)), classes
}

// A characterClass is a bit set of character classes.
type characterClass uint8

const (
	classNonSpace characterClass = 1 << iota // must be 1: stripWhitespace adds it to a length
	classWord                                // a letter or number
	classNonASCII                            // a byte of 0x80 or more
)

// byteClasses maps each byte to its classes.
var byteClasses = func() (table [256]characterClass) {
	for c := range table {
		table[c] = classNonASCII
		if c < utf8.RuneSelf {
			table[c] = classifyRune(rune(c))
		}
	}
	return table
}()

func classifyRune(r rune) characterClass {
	switch {
	case unicode.IsSpace(r):
		return 0
	case unicode.IsLetter(r), unicode.IsNumber(r):
		return classNonSpace | classWord
	}
	return classNonSpace
}

// stripWhitespace returns text without its whitespace, and the union of the classes
// of its characters. stripped is valid until the next call.
func (h *lineHasher) stripWhitespace(text string) (stripped []byte, classes characterClass) {
	if len(text) > len(h.buffer) {
		h.buffer = make([]byte, max(len(text), 2*len(h.buffer), 256))
	}
	// The ASCII fast path is branch-free, which makes computeFingerprints 1.4 times as fast.
	stripped = h.buffer
	length := 0
	for i := range len(text) {
		c := text[i]
		stripped[length] = c
		length += int(byteClasses[c] & classNonSpace)
		classes |= byteClasses[c]
	}
	if classes&classNonASCII == 0 {
		return stripped[:length], classes
	}
	stripped = stripped[:0]
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if class := classifyRune(r); class != 0 {
			classes |= class
			stripped = append(stripped, text[:size]...)
		}
		text = text[size:]
	}
	return stripped, classes
}

// computeDigest returns the digest of s. It combines the hashes of the chunks of s, so
// that the segments of a large file can be hashed separately while it is streamed.
func computeDigest(s string) (digest uint64) {
	for chunk := range slices.Chunk(unsafeBytes(s), chunkSize) {
		digest = extendDigest(digest, xxh64(chunk))
	}
	return digest
}

// hashChunks returns the hash of each chunk of segment, for extendDigest. The length
// of each segment of a file, except the last, must be a multiple of chunkSize.
func hashChunks(segment string) (hashes []uint64) {
	for chunk := range slices.Chunk(unsafeBytes(segment), chunkSize) {
		hashes = append(hashes, xxh64(chunk))
	}
	return hashes
}

// extendDigest returns the digest of a text followed by a chunk, given the text's
// digest and the chunk's hash. The digest of the empty text is 0.
func extendDigest(digest, chunkHash uint64) uint64 {
	return bits.RotateLeft64(digest, 29)*0x9E3779B97F4A7C15 + chunkHash
}

// xxh32 returns the XXH32 hash of b, as defined by the xxHash specification.
func xxh32(b []byte, seed uint32) uint32 {
	const p1, p2, p3, p4, p5 = 0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F, 0x165667B1
	round := func(acc uint32, b []byte) uint32 {
		return bits.RotateLeft32(acc+binary.LittleEndian.Uint32(b)*p2, 13) * p1
	}
	size, h := uint32(len(b)), seed+p5
	if len(b) >= 16 {
		v1, v2, v3, v4 := seed+p1+p2, seed+p2, seed, seed-p1
		for ; len(b) >= 16; b = b[16:] {
			v1, v2, v3, v4 = round(v1, b[:4]), round(v2, b[4:8]), round(v3, b[8:12]), round(v4, b[12:16])
		}
		h = bits.RotateLeft32(v1, 1) + bits.RotateLeft32(v2, 7) + bits.RotateLeft32(v3, 12) + bits.RotateLeft32(v4, 18)
	}
	h += size
	for ; len(b) >= 4; b = b[4:] {
		h = bits.RotateLeft32(h+binary.LittleEndian.Uint32(b)*p3, 17) * p4
	}
	for _, c := range b {
		h = bits.RotateLeft32(h+uint32(c)*p5, 11) * p1
	}
	h = (h ^ h>>15) * p2
	h = (h ^ h>>13) * p3
	return h ^ h>>16
}

// xxh64 returns the XXH64 hash of b with seed 0. Digests and checksums use it because,
// unlike hash/maphash, it returns the same value in every process.
func xxh64(b []byte) uint64 {
	const (
		p1, p2, p3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
		p4, p5     = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5
	)
	round := func(acc, lane uint64) uint64 { return bits.RotateLeft64(acc+lane*p2, 31) * p1 }
	le := binary.LittleEndian
	size, h := uint64(len(b)), uint64(p5)
	if len(b) >= 32 {
		var seed uint64
		v1, v2, v3, v4 := seed+p1+p2, seed+p2, seed, seed-p1
		for ; len(b) >= 32; b = b[32:] {
			v1, v2 = round(v1, le.Uint64(b[:8])), round(v2, le.Uint64(b[8:16]))
			v3, v4 = round(v3, le.Uint64(b[16:24])), round(v4, le.Uint64(b[24:32]))
		}
		h = bits.RotateLeft64(v1, 1) + bits.RotateLeft64(v2, 7) + bits.RotateLeft64(v3, 12) + bits.RotateLeft64(v4, 18)
		for _, v := range [...]uint64{v1, v2, v3, v4} {
			h = (h^round(0, v))*p1 + p4
		}
	}
	h += size
	for ; len(b) >= 8; b = b[8:] {
		h = bits.RotateLeft64(h^round(0, le.Uint64(b)), 27)*p1 + p4
	}
	if len(b) >= 4 {
		h = bits.RotateLeft64(h^uint64(le.Uint32(b))*p1, 23)*p2 + p3
		b = b[4:]
	}
	for _, c := range b {
		h = bits.RotateLeft64(h^uint64(c)*p5, 11) * p1
	}
	h = (h ^ h>>33) * p2
	h = (h ^ h>>29) * p3
	return h ^ h>>32
}

// foldHash returns a folded-multiply hash of b, or 0 if b is empty. It consumes 16
// bytes per multiplication, and its last loads overlap. A fingerprint needs four hashes
// of a few bytes each, so computeFingerprints is 1.4 times as fast as with xxh64.
func foldHash(b []byte) uint64 {
	// A zero factor would erase the other factor. It occurs if the input equals a key, so
	// each key has a NUL byte, which is rare in text.
	const k1, k2 = 0x9E3779B9004A7C15, 0xC2B2AE0027D4EB4F
	fold := func(x, y uint64) uint64 {
		hi, lo := bits.Mul64(x^k1, y^k2)
		return hi ^ lo
	}
	le := binary.LittleEndian
	n := len(b)
	var h uint64
	switch {
	case n >= 16:
		for rest := b; len(rest) > 16; rest = rest[16:] {
			h = fold(le.Uint64(rest), le.Uint64(rest[8:])^h)
		}
		h = fold(le.Uint64(b[n-16:]), le.Uint64(b[n-8:])^h)
	case n >= 8:
		h = fold(le.Uint64(b), le.Uint64(b[n-8:]))
	case n >= 4:
		h = fold(uint64(le.Uint32(b)), uint64(le.Uint32(b[n-4:])))
	case n > 0:
		h = fold(uint64(b[0])<<8|uint64(b[n/2]), uint64(b[n-1]))
	default:
		return 0
	}
	return fold(h, uint64(n))
}
