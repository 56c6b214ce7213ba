package main

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
	"unicode/utf8"
)

type jsonFlag struct {
	JSON bool `help:"Print JSON."`
}

// print writes value as JSON if that was asked for, and otherwise calls text.
func (f jsonFlag) print(out io.Writer, value any, text func()) error {
	if !f.JSON {
		text()
		return nil
	}
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(out, steering.ReplaceAllStringFunc(encoded.String(), func(character string) (escaped string) {
		for _, unit := range utf16.Encode([]rune(character)) {
			escaped += fmt.Sprintf(`\u%04x`, unit)
		}
		return escaped
	}))
	return err
}

// steering matches what JSON leaves as it is, and a terminal would act on.
var steering = regexp.MustCompile(`[\x7f-\x9f\p{Cf}]`)

// say is print for a result of one sentence.
func (f jsonFlag) say(out io.Writer, value any, format string, args ...any) error {
	return f.print(out, value, func() { fmt.Fprintln(out, printable(fmt.Sprintf(format, args...))) })
}

// printable escapes whatever a terminal would act on.
func printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if strconv.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(text[:size])
		} else {
			out.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return out.String()
}

// table prints rows in columns. An empty cell is a dash.
func table(out io.Writer, rows [][]any) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if cells[i] = printable(fmt.Sprint(cell)); cells[i] == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	_ = w.Flush() // Nobody is left to tell.
}

func printLines(out io.Writer, lines ...string) {
	for _, line := range lines {
		fmt.Fprintln(out, printable(line))
	}
}
