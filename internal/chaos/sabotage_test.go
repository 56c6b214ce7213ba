//go:build linux

package chaos

import (
	"testing"

	"github.com/handoff/handoff/internal/testapp"
)

// These tests break a mechanism with a trigger, under the same code, to show that the checker then objects.

func sabotaged(t *testing.T) *chain {
	needChains(t)
	p := planOf(t, "postgres/redis") // Redis keeps a repeat, which NATS would drop by its id.
	p.Browser, p.Rate, p.MaxBacklog, p.Accounts = false, 300, 0, 20
	return newChain(t, p)
}

func addTrigger(a *testapp.App, when, body string) {
	a.Exec(`CREATE FUNCTION sabotage() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ` + body + `; RETURN NEW; END $$`)
	a.Exec(`CREATE TRIGGER sabotage ` + when + ` FOR EACH ROW EXECUTE FUNCTION sabotage()`)
}

func TestDisabledClaimIsCaught(t *testing.T) {
	c := sabotaged(t)
	for _, a := range []*testapp.App{c.bank, c.ledger} {
		addTrigger(a, `AFTER INSERT ON handoff_claims`, `DELETE FROM handoff_claims WHERE high = NEW.high AND low = NEW.low`)
	}
	c.start()
	c.strikeUntil(`^lose replies of API`, c.bank, `SELECT count(*) - count(DISTINCT id) FROM moves`)
	c.strikeUntil(`^lose replies of broker`, c.ledger, `SELECT count(*) - count(DISTINCT (account, version)) FROM moves`)
	v := c.finish()
	if t.Logf("%+v", v); v.DebitedTwice == 0 || v.CreditedTwice <= v.DebitedTwice || v.MoneyMade <= 0 || v.Lost > 0 {
		t.Error("the checker should find both services' repeats, money made, and no loss")
	}
}

func TestPositionSavedTooEarlyIsCaught(t *testing.T) {
	c := sabotaged(t)
	// The stored position then passes events as soon as they are read.
	addTrigger(c.bank, `BEFORE UPDATE ON handoff_routes`, `NEW.owed := NULL`)
	c.start()
	c.strikeUntil(`^kill relay in mid-send`, c.ledger, `SELECT (SELECT sum(version) FROM accounts) - count(*) FROM moves`)
	v := c.finish()
	if t.Logf("%+v", v); v.Lost == 0 || v.MoneyMade >= 0 || v.DebitedTwice+v.CreditedTwice > 0 {
		t.Error("the checker should find events and money lost, and nothing applied twice")
	}
}

// strikeUntil repeats a fault until the query shows harm, since any one strike may find nothing under way.
func (c *chain) strikeUntil(fault string, a *testapp.App, harm string) {
	for n := 0; n < 20 && a.Number(harm) <= 0 && !c.Failed(); n++ {
		c.Seed++
		c.strike(fault, 1, 0)
	}
}
