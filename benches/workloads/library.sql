-- Fills, indexes, joins and sorts a lending library's tables.
CREATE TABLE book(id INTEGER PRIMARY KEY, title TEXT, shelf INTEGER);
CREATE TABLE loan(book INTEGER, reader INTEGER, days INTEGER);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30000)
INSERT INTO book SELECT i, printf('volume %x', i * 2654435761 % 1000003), i % 97 FROM n;
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 250000)
INSERT INTO loan SELECT 1 + i * 7919 % 30000, i * 104729 % 5003, i % 41 FROM n;
CREATE INDEX by_reader ON loan(reader, days);
SELECT shelf, count(*), sum(days) FROM loan JOIN book ON book = id GROUP BY shelf ORDER BY 3 DESC LIMIT 5;
SELECT title, count(DISTINCT reader) FROM book JOIN loan ON book = id
WHERE title LIKE '%a%' GROUP BY title ORDER BY 2 DESC, 1 LIMIT 5;
UPDATE loan SET days = days + 7 WHERE reader % 3 = 0;
SELECT sum(days) FROM loan;
