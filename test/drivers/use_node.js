// node-postgres: unnamed and named statements, cursors, notifications and its pool.
'use strict';

const { Client, Pool } = require('pg');
const Cursor = require('pg-cursor');
const { once } = require('events');

const WHERE = 'SELECT inet_server_port() AS port FROM item WHERE id = $1';
const print = (...values) => console.log(JSON.stringify(values));

async function reach(what, read) {
    const deadline = Date.now() + 20000;
    while ((await read()).rows[0].port !== Number(process.env.READ_PORT)) {
        if (Date.now() > deadline) throw new Error(`${what} stayed on the primary`);
    }
    print('reached', what);
}

const show = (what, result) =>
    result.then((r) => print(what, r.command, r.rowCount, r.rows),
                (e) => print(what, e.code, e.message, e.position));

async function balanced(db) {
    await reach('simple', () => db.query(WHERE.replace('$1', '1')));
    await reach('unnamed', () => db.query(WHERE, [1]));
    await reach('named', () => db.query({ name: 'where', text: WHERE, values: [1] }));
    await reach('transaction', async () => {
        await db.query('BEGIN');
        return db.query(WHERE, [1]).finally(() => db.query('COMMIT'));
    });
}

async function values(db) {
    db.on('notice', (notice) => print('notice', notice.message));
    for (let i = 1; i < 12; i++) {
        await show('item', db.query('SELECT *, chatty(id) FROM item WHERE id = $1', [i]));
    }
    await show('bad value', db.query('SELECT *, chatty(id) FROM item WHERE id = $1', ['x']));
    await show('syntax', db.query({ name: 'bad', text: 'SELEC $1', values: [1] }));
    await show('empty', db.query(''));
    await show('in pieces', db.query({ text: 'SELECT id FROM item ORDER BY id LIMIT 7', rows: 2 }));
    print((await db.query('SELECT 1 AS a; TABLE shape')).map((r) => r.rows));
}

async function changedShape(db) {
    const unnamed = () => show('unnamed', db.query('SELECT * FROM shape WHERE a = $1', [1]));
    const named = () => show('named', db.query({ name: 'shape', text: 'TABLE shape' }));
    for (let i = 0; i < 10; i++) await unnamed();
    await named();
    await db.query('ALTER TABLE shape ADD b int');
    await unnamed();
    await named();
}

async function transactions(db) {
    const insert = 'INSERT INTO note (body) VALUES ($1) RETURNING id';
    await db.query('BEGIN');
    await show('before', db.query('SELECT count(*) FROM note WHERE id > $1', [0]));
    await show('insert', db.query(insert, ['one']));
    await show('after', db.query('SELECT count(*) FROM note WHERE id > $1', [0]));
    await show('duplicate', db.query(insert, ['one']));
    await show('aborted', db.query(WHERE, [1]));
    await show('commit', db.query('COMMIT'));
}

async function cursors(db) {
    const cursor = db.query(new Cursor('SELECT id FROM item WHERE id > $1 ORDER BY id', [490]));
    for (let rows; (rows = await cursor.read(4)).length; ) print(rows);
    const abandoned = db.query(new Cursor('SELECT id FROM item ORDER BY id'));
    print(await abandoned.read(2));
    await abandoned.close();
    const failing = db.query(new Cursor('SELECT 6 / (3 - i) FROM generate_series(1, 5) i'));
    print(await failing.read(2), await failing.read(2).catch((e) => e.code));
}

async function pooled(db) {
    const pool = new Pool();
    const work = async (n) => {
        const seen = [];
        for (let i = 1; i <= 40; i++) {
            await pool.query('UPDATE counter SET n = n + 1 WHERE id = $1', [n]);
            seen.push((await pool.query('SELECT n FROM counter WHERE id = $1', [n])).rows[0].n);
            seen.push((await pool.query('SELECT name FROM item WHERE id = $1', [n * 40 + i])).rows);
        }
        return seen;
    };
    print(await Promise.all([0, 1, 2, 3, 4, 5, 6, 7].map(work)));
    await db.query('LISTEN channel');
    const heard = once(db, 'notification');
    await pool.query('SELECT pg_notify($1, $2)', ['channel', 'hello']);
    print((await heard)[0].payload);
    await pool.end();
}

(async () => {
    const db = new Client();
    await db.connect();
    for (const part of [balanced, values, changedShape, transactions, cursors, pooled]) {
        await part(db);
    }
    await db.end();
})();
