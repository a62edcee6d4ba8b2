package hashline

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func FuzzParseAnchor(f *testing.F) {
	f.Add("+5#zstx:text")
	f.Fuzz(func(t *testing.T, input string) {
		if anchor, err := ParseAnchor(input); err == nil {
			assertEqual(t, must(ParseAnchor(anchor.String())), anchor)
			assertErrorIs(t, validateAnchor(anchor, true), nil)
		}
	})
}

func TestParseAnchor(t *testing.T) {
	for input, expected := range map[string]string{
		"5#ZSTX": "5#ZSTX", "8#rt": "8#RT", "+5#ZSTX:a: b": "5#ZSTX", "> 5#zStX ": "5#ZSTX", " 10#BPPJ:": "10#BPPJ", " eof ": "EOF",
		"+5#zstx>except E:": "5#ZSTX>except E:", "5#ZSTX >": "5#ZSTX>", "5#ZSTX:a > b": "5#ZSTX",
	} {
		t.Run(input, func(t *testing.T) { assertEqual(t, must(ParseAnchor(input)).String(), expected) })
	}
	for _, input := range []string{"", "5", "#ZSTX", "0#ZSTX", "-5#ZSTX", "5#ZST", "5#ABCD", "5#ZSTXZ", "5#ZS#TX", "5#", "5#EOF", "EOF:text", "99999999999#ZZZZ", "5#\x1a\x1a"} {
		t.Run(input, func(t *testing.T) {
			_, err := ParseAnchor(input)
			assertErrorIs(t, err, ErrInvalid)
		})
	}
}

func TestParseAnchorInvertsString(t *testing.T) {
	for _, anchor := range []Anchor{BOF, EOF, {1, "ZSTX", ""}, {maxFileSize, "RT", ""}, {2, "ZSTX", ">"}, {2, "ZSTX", "> a: b > c "}} {
		t.Run(anchor.String(), func(t *testing.T) { assertEqual(t, must(ParseAnchor(anchor.String())), anchor) })
	}
}

// TestSpanEndsAtContainment compares anchorSpan, and so its byteSet filter, with a test of every pair of lines.
func TestSpanEndsAtContainment(t *testing.T) {
	random, source := rand.New(rand.NewPCG(1, 2)), "\u00a0 if é := f(x); y != z { return value } "
	var span anchorSpan
	var spanLines []string
	for range 20_000 {
		start := random.IntN(len(source))
		line := source[start:min(start+random.IntN(20), len(source))]
		trimmed := strings.TrimSpace(line)
		overlaps := trimmed != "" && slices.ContainsFunc(spanLines, func(other string) bool {
			return strings.Contains(other, trimmed) || strings.Contains(trimmed, other)
		})
		if overlaps || len(spanLines) == maxSpanLines || slices.Contains(spanLines, "") {
			spanLines = nil
		}
		spanLines = append(spanLines, trimmed)
		assertEqual(t, span.add(line), len(spanLines) == 1)
	}
}
