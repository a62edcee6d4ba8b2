package hashline

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// makeVectorInput returns the first n bytes of the input of xxHash's reference test vectors.
func makeVectorInput(n int) []byte {
	b, state := make([]byte, n), uint64(2654435761)
	for i := range b {
		b[i], state = byte(state>>56), state*11400714785074694797
	}
	return b
}

func TestXXHashVectors(t *testing.T) {
	const prime = 2654435761
	for _, v := range []struct {
		size           int
		seed, expected uint32
	}{
		{0, 0, 0x02CC5D05}, {0, prime, 0x36B78AE7}, {1, 0, 0xCF65B03E}, {1, prime, 0xB4545AA4},
		{14, 0, 0x1208E7E2}, {14, prime, 0x6AF1D1FE}, {222, 0, 0x5BD11DBD}, {222, prime, 0x58803C5F},
	} {
		t.Run(fmt.Sprintf("xxh32/%d/%d", v.size, v.seed), func(t *testing.T) {
			assertEqual(t, xxh32(makeVectorInput(v.size), v.seed), v.expected)
		})
	}
	for size, expected := range map[int]uint64{
		0: 0xEF46DB3751D8E999, 1: 0xE934A84ADB052768, 4: 0x9136A0DCA57457EE, 14: 0x8282DCC4994E35C8, 222: 0xB641AE8CB691C174,
	} {
		t.Run(fmt.Sprint("xxh64/", size), func(t *testing.T) { assertEqual(t, xxh64(makeVectorInput(size)), expected) })
	}
}

func TestHash(t *testing.T) {
	for _, v := range []struct {
		line           int
		text, expected string
	}{
		{1, "import os", "ZTVK"}, {2, "import sys", "HBPH"}, {5, `    return "world"`, "ZSTX"},
		{3, "", "QTHW"}, {6, "", "RKSY"}, {8, "modified line 8", "XXRT"},
		{9, "\u00a0import\u2003\tos\r", "ZTVK"}, {3, " \u3000\v", "QTHW"},
	} {
		t.Run(fmt.Sprint(v.line, ":", v.text), func(t *testing.T) { assertEqual(t, Hash(v.line, v.text), v.expected) })
	}
	for text, ignoresLineNumber := range map[string]bool{"é": true, "²": true, "世": true, "}": false, "—": false, "\xe9": false} {
		if a, b := Hash(1, text), Hash(2, text); (a == b) != ignoresLineNumber {
			t.Errorf("%q has hash %s on line 1 and %s on line 2; expected equal: %v", text, a, b, ignoresLineNumber)
		}
	}
}

func TestFoldHashDependsOnEveryByte(t *testing.T) {
	seen := map[uint64]bool{0: true}
	for n := 1; n <= 70; n++ {
		for index := range n + 1 {
			b := slices.Repeat([]byte{'a'}, n+1)
			b[index] = 'b'
			hash := foldHash(b[:n])
			if seen[hash] {
				t.Fatalf("%s has the hash of another text", b[:n])
			}
			seen[hash] = true
		}
	}
}

func TestNoAllocationPerLine(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", sampleCode(20_000)+strings.Repeat("wide é 世界\n", 1000)+strings.Repeat(strings.Repeat("long ", 100)+"\n", 1000))
	read := testing.AllocsPerRun(3, func() {
		s.resetLedger()
		must(s.Read(t.Context(), "f", ReadOptions{})).Lines()
	})
	edit := testing.AllocsPerRun(3, s.oneLineEditor("f", 100))
	if read > 500 || edit > 500 {
		t.Fatalf("%v allocations for a read of 22,000 lines, and %v for an edit", read, edit)
	}
}
