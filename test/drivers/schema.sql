CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad');
CREATE TYPE pair AS (n int, m mood);

-- Nothing writes to this table, so its reads can always go to a standby.
CREATE TABLE item (
    id int PRIMARY KEY, name text, price numeric(8, 2), made timestamptz,
    tags text[], doc jsonb, data bytea, mood mood
);
INSERT INTO item
SELECT i, 'é' || i, i / 4.0, timestamptz '2020-01-01 00:00Z' + i * interval '1 hour',
    ARRAY['a', i::text], jsonb_build_object('i', i), int4send(i), (enum_range(NULL::mood))[i % 3 + 1]
FROM generate_series(1, 500) i;

CREATE TABLE note (id serial PRIMARY KEY, body text UNIQUE);
CREATE TABLE counter (id int PRIMARY KEY, n int NOT NULL DEFAULT 0);
INSERT INTO counter SELECT generate_series(0, 7);
CREATE TABLE shape AS SELECT 1 AS a;

CREATE FUNCTION chatty(n int) RETURNS int STABLE LANGUAGE plpgsql
    AS $$BEGIN RAISE NOTICE 'called with %', n; RETURN n; END$$;
CREATE FUNCTION items_below(n int) RETURNS refcursor LANGUAGE plpgsql
    AS $$DECLARE c refcursor; BEGIN
        OPEN c FOR SELECT id FROM item WHERE id < n ORDER BY id; RETURN c; END$$;
CREATE PROCEDURE add_note(body text) LANGUAGE plpgsql
    AS $$BEGIN INSERT INTO note (body) VALUES (body); COMMIT; END$$;
