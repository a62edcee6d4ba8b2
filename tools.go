package hashline

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"
)

// A Tool is one of the three tools for a model, in a form that is independent of
// the agent framework.
type Tool struct {
	Name, Description string
	// Schema describes the arguments, in the subset of JSON Schema that Anthropic,
	// OpenAI and Google all accept.
	Schema   json.RawMessage
	ReadOnly bool
	// Call runs the tool. It returns an error only if ctx is cancelled or
	// [Options.BeforeWrite] or [Options.Approve] returns one. Frameworks abort an agent's run on an
	// error, so every other failure is a Reply with Refused set.
	Call func(ctx context.Context, args json.RawMessage) (Reply, error)
}

// A Reply is the result of a tool call.
type Reply struct {
	Text    string // the output for the model, at most [Options.MaxBytes] long unless one path nearly fills that
	Refused bool   // the call failed and Text is the error message; flag it as an error
	Err     error  // the error if Refused is set, for errors.Is and errors.As

	// Batch describes the files that the call wrote, or would write in a dry run,
	// for diagnostics or history. It is nil if there are none.
	Batch *Batch
	// Change is Batch.Files[0] if Batch has exactly one file, and otherwise nil.
	Change *ApplyResult
	// Read and Grep are the results of hashline_read and hashline_grep, unless the call was refused.
	Read *ReadResult
	Grep *GrepResult
}

// Tools returns hashline_read, hashline_edit and hashline_grep, in that order.
// [Workspace.Guide] tells a model how they work together.
func (w *Workspace) Tools() []Tool {
	editDescription, editSchema := describeEditTool(&w.opts)
	return []Tool{
		{"hashline_read", describeReadTool(&w.opts), json.RawMessage(readSchema), true, w.wrapToolHandler(w.handleRead)},
		{"hashline_edit", editDescription, json.RawMessage(editSchema), false, w.wrapToolHandler(w.handleEdit)},
		{"hashline_grep", grepDescription, json.RawMessage(grepSchema), true, w.wrapToolHandler(w.handleGrep)},
	}
}

// A toolHandler runs one tool call. It decodes its arguments from args, and
// returns a reply of at most maxBytes.
type toolHandler func(ctx context.Context, args *argDecoder, maxBytes int) (Reply, error)

// wrapToolHandler adapts handle to [Tool.Call]: it converts each error that a
// model can act on to a Reply with Refused set.
func (w *Workspace) wrapToolHandler(handle toolHandler) func(context.Context, json.RawMessage) (Reply, error) {
	maxBytes := cmp.Or(w.opts.MaxBytes, DefaultMaxBytes) - 1 // reserve a byte for a trailing newline
	return func(ctx context.Context, data json.RawMessage) (Reply, error) {
		reply, err := handle(ctx, newArgDecoder(data, "the input"), maxBytes)
		if veto, ok := err.(vetoError); ok {
			return Reply{}, veto.error
		}
		if err == nil {
			return reply, nil
		}
		if errors.Is(err, ctx.Err()) && !isPartialWrite(err) {
			return Reply{}, err
		}
		// Only an extremely long path makes a message exceed maxBytes. Such a
		// message has no rows, so truncating it cannot remove a displayed line.
		text := strings.ToValidUTF8(err.Error(), "\uFFFD")
		return Reply{Text: text[:runeStart(text, min(len(text), maxBytes))], Refused: true, Err: err}, nil
	}
}

// handleRead is the toolHandler of hashline_read.
func (w *Workspace) handleRead(ctx context.Context, args *argDecoder, maxBytes int) (Reply, error) {
	path := args.getString(pathKeys...)
	opts := ReadOptions{View: View(args.getEnum("view")), ListFolder: true}
	opts.Offset, opts.Limit = args.getLineRange()
	if path == "" {
		args.failf("file_path is missing")
	}
	if args.err != nil {
		return Reply{}, args.err
	}
	note := formatIgnoredArgs(args)
	opts.MaxBytes = max(maxBytes-len(note), 1)
	result, err := w.Read(ctx, path, opts)
	if err != nil {
		return Reply{}, err
	}
	return Reply{Text: result.String() + note, Read: result}, nil
}

const (
	defaultGrepLimit = 100 // matches
	maxGrepContext   = 10  // lines, on both sides
	maxGrepSide      = 100 // lines, for -A or -B
)

// handleGrep is the toolHandler of hashline_grep. Besides the keys of grepSchema,
// it accepts those of other search tools, on which models were trained.
func (w *Workspace) handleGrep(ctx context.Context, args *argDecoder, maxBytes int) (Reply, error) {
	pattern := args.getString("pattern")
	contextLines := min(max(args.getInt("context"), args.getInt("-C")), maxGrepContext)
	opts := GrepOptions{
		Path:       args.getString("path", "file_path", "file", "dir_path"),
		Glob:       args.getString("glob", "include", "include_pattern", "-g"),
		Type:       args.getString("type", "-t"),
		View:       View(args.getEnum("view")),
		IgnoreCase: args.getBool("case_insensitive", "ignore_case", "-i"),
		Literal:    args.getBool("literal", "fixed_strings", "-F"),
		WholeWord:  args.getBool("whole_word", "word_regexp", "-w"),
		Multiline:  args.getBool("multiline", "-U"),
		NoIgnore:   args.getBool("no_ignore"),
		FilesOnly:  args.getBool("files_only", "names_only"),
		Before:     min(args.getIntOr(contextLines, "-B", "before", "before_context"), maxGrepSide),
		After:      min(args.getIntOr(contextLines, "-A", "after", "after_context"), maxGrepSide),
		Offset:     args.getInt("offset"),
		Limit:      max(cmp.Or(args.getSignedInt("limit", "head_limit"), defaultGrepLimit), 0),
		NamesOnly:  pattern == "",
	}
	if len(args.findMembers("case_sensitive")) > 0 && !args.getBool("case_sensitive") {
		opts.IgnoreCase = true
	}
	args.getBool("-n") // accepted and ignored: rows always have line numbers
	switch mode := args.getString("output_mode"); mode {
	case "", "content":
	case "files_with_matches":
		opts.FilesOnly = true
	case "count":
		opts.View = ViewCount
	default:
		args.failf("output_mode %.40q is unknown. Use content, files_with_matches or count", mode)
	}
	args.refuseUnsupportedOptions("invert", "invert_match", "only_matching", "line_regexp", "files_without_match",
		"exclude", "exclude_pattern", "max_count", "max_matches_per_file", "max_depth")
	note := formatIgnoredArgs(args)
	// A call without a pattern lists files, unless it has an unknown key: that key
	// probably holds the pattern.
	hasFileFilter := opts.Path != "" || opts.Glob != "" || opts.Type != ""
	canListFiles := hasFileFilter && note == ""
	if pattern == "" && !canListFiles {
		args.failf("pattern is missing. To list files, set only glob or path")
	}
	if args.err != nil {
		return Reply{}, args.err
	}
	opts.MaxBytes = max(maxBytes-len(note), 1)
	result, err := w.Grep(ctx, pattern, opts)
	if err != nil {
		return Reply{}, err
	}
	return Reply{Text: result.String() + note, Grep: result}, nil
}

// formatIgnoredArgs returns a note that lists the unknown keys of args, or "" if
// there are none. Read and grep run despite unknown keys; edit refuses them.
func formatIgnoredArgs(args *argDecoder) string {
	if keys := args.formatUnknownKeys(); keys != "" {
		return "\n[Ignored unknown arguments: " + keys + ".]"
	}
	return ""
}

// handleEdit is the toolHandler of hashline_edit.
func (w *Workspace) handleEdit(ctx context.Context, args *argDecoder, maxBytes int) (Reply, error) {
	req, err := decodeEditRequest(args, w.opts.ManyFiles, maxBytes)
	if err != nil {
		return Reply{}, err
	}
	result, err := w.applyRequest(ctx, req)
	if err != nil {
		return Reply{}, err
	}
	reply := Reply{Text: result.String()}
	if len(result.Files) > 0 {
		reply.Batch = &result.Batch
	}
	if len(result.Files) == 1 {
		reply.Change = result.Files[0]
	}
	return reply, nil
}

// The rest of this file is the text that a model receives with every request, so
// each word costs tokens. Codex truncates a description at 1,000 bytes.

// Guide is [Workspace.Guide] for a workspace without [Options.SparseAnchors].
const Guide = `Use hashline_read, hashline_grep and hashline_edit for text files. An edit cites a line's anchor instead of retyping it.
- Read or search a file before you edit it. In a large one, start with view "outline" or a search.
- Copy anchors exactly. Never compute or guess one.
- Put all the edits of one change in one call.
- Anchors keep working when lines shift, so do not read again after an edit.
- If a call is refused, nothing was written. Check its rows, and retry with their anchors.
`

// Guide tells a model how the tools of [Workspace.Tools] work together.
// Put it in the system prompt.
func (w *Workspace) Guide() string {
	return Guide + includeIf(w.opts.SparseAnchors, "- Cite a line that has no anchor by the anchor above it and a quote: 5#ZSTX>return\n")
}

func includeIf(enabled bool, text string) string {
	if enabled {
		return text
	}
	return ""
}

func describeReadTool(opts *Options) string {
	if opts.SparseAnchors {
		return `Read a text file or list a directory. Some lines are shown as LINE#HASH:text. LINE#HASH is the anchor of that one line. ` +
			`Its span is the lines up to the next anchor. Cite one of those as LINE#HASH>text, where text is any part of that line that no other line there has; ` +
			`LINE#HASH> alone is the blank line there.`
	}
	return `Read a text file or list a directory. Each line is shown as LINE#HASH:text, and LINE#HASH is its anchor.`
}

const readSchema = `{"type":"object","properties":{` +
	`"file_path":{"type":"string"},` +
	`"offset":{"type":"integer","description":"First line. Negative: from the end"},` +
	`"limit":{"type":"integer"},` +
	`"view":{"type":"string","enum":["outline","block","text"],"description":` +
	`"outline: each definition's first and last row, enough to move or delete it; [N lines] is other text. block: the definition around offset. text: no anchors"}` +
	`},"required":["file_path"]}`

// describeEditTool returns the description and the schema of hashline_edit. They
// mention only the ops and keys that opts enables.
func describeEditTool(opts *Options) (description, schema string) {
	manyFiles, undo := opts.ManyFiles, !opts.NoUndo
	description = `Edit text files. All edits apply or none, and must not overlap. Anchors mean lines as you saw them.
- replace, delete: anchor, or through end_anchor. BOF to EOF overwrites a file that you read whole.
- replace with old_text changes only that text. It must match once at the anchor` + includeIf(opts.SparseAnchors, ` and its span`) + `, or else in the file, unless replace_all.
- append, prepend: after or before anchor, or at the file's end or start.
- move, copy: a range to after` + includeIf(manyFiles, `, in to_file if given`) + `. Edits inside a moved range move with it.
- indent: swaps each line's leading old_text for new_text; either may be empty. Wrap a block with prepend, indent, append.
- create: a new file.` + includeIf(manyFiles, ` Lines may move into it.
- delete_file: needs any of its anchors. rename_file: needs to_file.
- replace with glob and old_text changes every match if expected_count is right, or else previews.`) + includeIf(undo, `
- undo: reverts the call whose reply began "Edit ID applied".`)

	schema = `{"type":"object","properties":{` +
		`"file_path":{"type":"string"` + includeIf(manyFiles, `,"description":"Omit if any edit has another file or a glob"`) + `},` +
		`"edits":{"type":"array","description":"Inserts at one anchor keep their order, but any after line N precede any before N+1","items":{"type":"object","properties":{` +
		`"op":{"type":"string","enum":["replace","append","prepend","delete","move","copy","indent","create"` +
		includeIf(manyFiles, `,"delete_file","rename_file"`) + includeIf(undo, `,"undo"`) + `]},` +
		includeIf(manyFiles, `"file_path":{"type":"string","description":"If the call has none`+
			includeIf(!opts.PlainHashes && !opts.ShortHashes, `. With an anchor, defaults to the previous edit's`)+`"},`) +
		`"anchor":{"type":"string","description":"LINE#HASH` + includeIf(opts.SparseAnchors, ` or LINE#HASH>text`) + `"},` +
		`"end_anchor":{"type":"string","description":"Anchor or EOF"},` +
		`"new_text":{"type":"string","description":"With its indentation, and no anchors. To end with a blank line, end with two newlines"},` +
		`"old_text":{"type":"string"},` +
		`"replace_all":{"type":"boolean"},` +
		`"whole_word":{"type":"boolean"},` +
		`"regex":{"type":"boolean","description":"old_text is a pattern; new_text may use $1"},` +
		`"after":{"type":"string","description":"Anchor, BOF or EOF"},` +
		includeIf(manyFiles, `"to_file":{"type":"string"},"glob":{"type":"string"},"expected_count":{"type":"integer"},`) +
		includeIf(undo, `"id":{"type":"string"},`) +
		`"verbatim":{"type":"boolean","description":"Only if a refusal says to"}` +
		`},"required":["op"]}}},"required":[` + includeIf(!manyFiles, `"file_path",`) + `"edits"]}`
	return description, schema
}

const grepDescription = `Search files for a regular expression. A match is shown as >LINE#HASH:text, and can be edited with no read. ` +
	`Skips ignored, secret and binary files. With glob or path but no pattern, it lists files.`

const grepSchema = `{"type":"object","properties":{` +
	`"pattern":{"type":"string"},` +
	`"path":{"type":"string","description":"File or directory"},` +
	`"glob":{"type":"string","description":"As in *.go or src/**/*.{ts,tsx}. ! excludes"},` +
	`"view":{"type":"string","enum":["block","count"],"description":"block: the definition around each match"},` +
	`"context":{"type":"integer","description":"Lines, up to 10"},` +
	`"case_insensitive":{"type":"boolean"},` +
	`"literal":{"type":"boolean"},` +
	`"multiline":{"type":"boolean"},` +
	`"no_ignore":{"type":"boolean"},` +
	`"files_only":{"type":"boolean"},` +
	`"limit":{"type":"integer","description":"Max matches. Default: 100"},` +
	`"offset":{"type":"integer"}` +
	`}}`
