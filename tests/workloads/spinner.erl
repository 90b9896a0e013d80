%% Spends its time in known places. Takes a step's name and milliseconds.
-module(spinner).
-export([main/1, call/2]).

name(Name) -> ok = file:write_file("/proc/self/comm", Name).

report({current_stacktrace, Calls}) ->
    [io:format("at\t~ts:~ts/~b\t~ts\t~b~n", [M, F, A, File, Line]) || {M, F, A, [{file, File}, {line, Line}]} <- Calls],
    name("busy").

until(Time) -> erlang:monotonic_time(millisecond) + Time.

count(0) -> 0; count(N) -> count(N - 1).

%% Is on one line. Its time goes to Erlang, and to a built-in function.
spin(Stop, Text) -> count(50000), erlang:md5(Text), case until(0) < Stop of true -> spin(Stop, Text); false -> 0 end.

leaf(Time) -> report(process_info(self(), current_stacktrace)), spin(until(Time), binary:copy(<<"a">>, 30000)) + 1.

%% A backtrace has only one of each run of equal frames, so these two call each other.
even(0, Time) -> leaf(Time) + 1;
even(Depth, Time) -> odd(Depth - 1, Time) + 1.

odd(Depth, Time) -> even(Depth - 1, Time) + 1.

call(0, Name) -> call0(Name);
call(1, Name) -> call1(Name).

call0(Name) -> passing:Name(20000) + 1.
call1(Name) -> passing:Name(20000) + 2.

%% The module is replaced by turns. Its function genK is only ever called by callK.
collect(Stop, Modules, Kind) ->
    {Name, Code} = lists:nth(Kind + 1, Modules),
    {module, _} = code:load_binary(passing, "passing.erl", Code),
    [?MODULE:call(Kind, Name) || _ <- lists:seq(1, 50)],
    code:delete(passing),
    code:purge(passing),
    until(0) > Stop orelse collect(Stop, Modules, 1 - Kind).

%% Nearly all of its time goes to the emulator's shared code for maps.
look_up(Key, Map) ->
    [A, B, C, D] = [Key rem 1000, Key rem 999, Key rem 998, Key rem 997],
    #{A := One} = Map, #{B := Two} = Map, #{C := Three} = Map, #{D := Four} = Map,
    #{One := Five} = Map, #{Two := Six} = Map, #{Three := Seven} = Map, #{Four := Eight} = Map,
    Five + Six + Seven + Eight.

seek(Stop, Map, 0) -> until(0) > Stop orelse seek(Stop, Map, 100000);
seek(Stop, Map, Key) -> look_up(Key, Map), seek(Stop, Map, Key - 1).

compiled(Name) ->
    Text = "-module(passing). -export([~s/1]). ~s(0) -> 0; ~s(N) -> ~s(N - 1).",
    ok = file:write_file("passing.erl", io_lib:format(Text, [Name, Name, Name, Name])),
    {ok, _, Code} = compile:file("passing.erl", [binary]),
    {Name, Code}.

main([Step, Milliseconds]) ->
    Time = list_to_integer(Milliseconds),
    erlang:system_flag(backtrace_depth, 64),
    {_, Monitor} = spawn_monitor(fun() ->
        case Step of
            "chain" -> even(50, Time);
            "seek" -> name("busy"), seek(until(Time), maps:from_list([{N, 999 - N} || N <- lists:seq(0, 999)]), 0);
            "collect" -> collect(until(Time), [compiled(gen0), compiled(gen1)], 0)
        end,
        name("done")
    end),
    receive {'DOWN', Monitor, _, _, normal} -> halt(); {'DOWN', Monitor, _, _, Reason} -> error(Reason) end.
