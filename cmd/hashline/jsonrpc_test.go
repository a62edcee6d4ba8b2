package main

import (
	"bufio"
	"runtime"
	"strings"
	"testing"
)

func TestOversizedRequestGetsErrorResponse(t *testing.T) {
	setUpProject(t)
	oversized := `{"jsonrpc":"2.0","method":"tools/call","params":"` + strings.Repeat("x", maxMessageBytes+200_000) + `","id":7}` + "\n"
	commandCase{args: "mcp", stdin: oversized + formatRequest(8, "ping", "{}"),
		stdout: `"id":7,"error":{"code":-32600,"message":"the message exceeds the limit of 16 MiB"}}` + "\n" + `{"jsonrpc":"2.0","id":8,"result"`}.runAndCheck(t)
}

func TestSkipOversizedMessageExtractsID(t *testing.T) {
	largeString := `"` + strings.Repeat(`x\"},\\`, 20_000) + `"`
	for _, test := range []struct{ name, message, expectedID string }{
		{"id first", `{"id":1,"method":"m","params":LARGE}`, `1`},
		{"id after nested ids", `{"method":"m","params":{"id":2,"a":[LARGE,{"id":3}]}, "id" : "a,\"}" }`, `"a,\"}"`},
		{"id before a nested id", `{"id":1,"method":"m","params":{"text":LARGE,"id":2}}`, `1`},
		{"BOM and escaped key", byteOrderMark + `{"params":LARGE,"\u0069d":-1,"method":"m"}`, `-1`},
		{"unterminated", `{"id":1,"method":"m","params":[LARGE`, `1`},
		{"nested id only", `{"method":"m","params":{"id":2,"text":LARGE}}`, ``},
		{"oversized id", `{"method":"m","id":LARGE}`, ``},
		{"null id", `{"method":"m","id":null,"params":LARGE}`, ``},
		{"response", `{"id":1,"result":LARGE}`, ``},
		{"batch", `[{"id":1,"method":"m","params":LARGE}]`, ``},
	} {
		t.Run(test.name, func(t *testing.T) {
			line := strings.Replace(test.message, "LARGE", largeString, 1)
			m := skipOversizedMessage(bufio.NewReaderSize(strings.NewReader(line[5:]), 16), []byte(line[:5]), true)
			if string(m.ID) != test.expectedID || m.parseErr == nil {
				t.Errorf("ID = %s, parseErr = %v; expected ID %s and an error", m.ID, m.parseErr, test.expectedID)
			}
		})
	}
}

func TestHeaderScannerUsesConstantMemory(t *testing.T) {
	chunk := []byte(strings.Repeat("[", 64<<10))
	var s headerScanner
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range 64 {
		s.scanChunk(chunk)
	}
	runtime.ReadMemStats(&after)
	allocated := after.TotalAlloc - before.TotalAlloc
	if allocated > 1<<20 {
		t.Errorf("scanning 4 MiB allocated %d bytes, expected at most 1 MiB", allocated)
	}
}
