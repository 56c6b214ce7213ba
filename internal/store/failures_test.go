package store

import "testing"

func TestErrorsOfOneBugShareAGroup(t *testing.T) {
	bugs := [][]string{
		{"order 42 has no total", "order 9000017 has no total", "order 7f3a9c0e-11d2-4b6f-a001-5c2e8d has no total"},
		{"order 42 has no currency"},
		{`no customer "ann" at 12:00:01.5`, `no customer "bo b" at 03:10:59.25`},
		{"cannot mail ann@example.com", "cannot mail bob.b@example.org"},
		{`422 Unprocessable Entity: {"error": "bad total", "id": "a1"}`, `422 Unprocessable Entity: {"error": "bad total", "id": "b22"}`},
		{`422 Unprocessable Entity: {"error": "bad currency", "id": "a1"}`},
		{`400 Bad Request: {"error": "bad currency", "id": "a1"}`},
		{"주문 42번의 합계가 없습니다", "주문 7번의 합계가 없습니다"},
		{"주문 42번의 통화가 없습니다"},
		{`an open "quote`},
	}
	seen := map[int64]int{}
	for i, texts := range bugs {
		for _, text := range texts {
			if errorGroup(text) != errorGroup(texts[0]) {
				t.Errorf("%q and %q are in different groups", text, texts[0])
			}
		}
		if other, taken := seen[errorGroup(texts[0])]; taken {
			t.Errorf("%q and %q are in one group", texts[0], bugs[other][0])
		}
		seen[errorGroup(texts[0])] = i
	}
}

// Both are stored, so a change would need a migration.
func TestStoredHashesStayTheSame(t *testing.T) {
	if shard, tag := termHash("order-42"); shard != 122 || tag != 0x6a147800 {
		t.Errorf("the term hashes to shard %d and tag %#x", shard, tag)
	}
	if cause := RequestClaim("ann", "key-1").Cause(); cause != "8739f6be5baaea1228c17885be532d65" {
		t.Errorf("the request's claim is %s", cause)
	}
}
