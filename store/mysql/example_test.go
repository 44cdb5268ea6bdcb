package mysql_test

import (
	"fmt"

	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/mysql"
)

func ExampleGrantSQL() {
	grants, err := mysql.GrantSQL(store.Config{Schema: "shop"}, store.DutyConsumer, "inventory@10.%")
	if err != nil {
		panic(err)
	}
	fmt.Print(grants)
	// Output:
	// GRANT SELECT ON `shop`.outbox_schema TO `inventory`@`10.%`;
	// GRANT SELECT, INSERT, UPDATE, DELETE ON `shop`.outbox_inbox TO `inventory`@`10.%`;
	// GRANT SELECT, INSERT, UPDATE, DELETE ON `shop`.outbox_parked TO `inventory`@`10.%`;
	// GRANT SELECT, INSERT, UPDATE, DELETE ON `shop`.outbox_subscriptions TO `inventory`@`10.%`;
	// GRANT SELECT, INSERT, UPDATE, DELETE ON `shop`.outbox_in_hand TO `inventory`@`10.%`;
}
