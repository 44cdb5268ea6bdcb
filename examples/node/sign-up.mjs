// Signs a user up, and writes the event in the same transaction. Run `outbox migrate` first.
//
//   OUTBOX_DATABASE_URL=postgres://localhost/shop node sign-up.mjs ada@example.com
import pg from "pg";

const [email] = process.argv.slice(2);
const connectionString = process.env.OUTBOX_DATABASE_URL;
if (!email || !connectionString) {
  console.error("Set OUTBOX_DATABASE_URL, and give an email address as the argument.");
  process.exit(2);
}

const client = new pg.Client({ connectionString });
try {
  await client.connect();
  await client.query("CREATE TABLE IF NOT EXISTS users (id serial PRIMARY KEY, email text UNIQUE NOT NULL)");
  await client.query("BEGIN");
  // The row comes first: its lock puts the user's events in order.
  const { rows: [user] } = await client.query("INSERT INTO users (email) VALUES ($1) RETURNING id, email", [email]);
  await client.query(
    "INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload) VALUES ($1, $2, $3, $4)",
    // Without stringify, pg would send an array as a PostgreSQL array.
    ["user", user.id, "user.signed_up", JSON.stringify(user)],
  );
  await client.query("COMMIT");
  console.log(`Signed up user ${user.id}.`);
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  await client.end(); // This rolls back what has not been committed.
}
