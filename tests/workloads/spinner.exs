# Spends a second in a known place, after it has printed its own backtrace of that.
defmodule Shop.Till do
  def count(0), do: 0
  def count(n), do: count(n - 1)

  def spin(stop), do: if(count(50_000) + :erlang.monotonic_time(:millisecond) < stop, do: spin(stop), else: 0)

  def report({:current_stacktrace, calls}) do
    for {module, name, arity, place} <- calls do
      IO.puts("at\t#{inspect(module)}.#{name}/#{arity}\t#{place[:file]}\t#{place[:line]}")
    end
    File.write!("/proc/self/comm", "busy")
    :erlang.monotonic_time(:millisecond) + 1000
  end

  def leaf, do: spin(report(:erlang.process_info(self(), :current_stacktrace))) + 1

  def sell do
    Enum.each(Enum.map([1], fn price -> leaf() + price end), fn _ -> File.write!("/proc/self/comm", "done") end)
  end
end

{_, monitor} = spawn_monitor(Shop.Till, :sell, [])

receive do
  {:DOWN, ^monitor, _, _, reason} -> :normal = reason
end
