-- PostgreSQL watches itself, so that a busy load generator delays no sample.

CREATE SEQUENCE stop_sampling;

-- A row every 10 ms or so, until someone draws from stop_sampling.
CREATE FUNCTION samples(OUT at float8, OUT busy bigint, OUT hot bigint, OUT cold bigint)
RETURNS SETOF record LANGUAGE plpgsql AS $$
BEGIN
    WHILE NOT (SELECT is_called FROM stop_sampling) LOOP
        PERFORM pg_stat_clear_snapshot();
        at := extract(epoch FROM clock_timestamp());
        SELECT count(*) INTO busy FROM pg_stat_activity
            WHERE backend_type = 'client backend' AND state <> 'idle' AND pid <> pg_backend_pid()
            -- Backends are read one by one, so a later query could be counted beside the one that it followed.
            AND extract(epoch FROM coalesce(xact_start, query_start)) <= at;
        SELECT last_value * is_called::integer INTO hot FROM slow_products_calls;
        SELECT last_value * is_called::integer INTO cold FROM slow_product_calls;
        RETURN NEXT;
        PERFORM pg_sleep(0.01);
    END LOOP;
END
$$;
