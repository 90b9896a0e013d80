# Spends its time in known places. Takes a step's name, milliseconds, and what that step needs.

def name_process(name) = File.write('/proc/self/comm', name)

def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

def report
  caller_locations.each do |call|
    # A method that is written in C has its caller's place.
    place = call.base_label == 'catch' ? ['', 0] : [call.path, call.lineno]
    puts ['at', call.label, *place].join("\t")
  end
end

def spin(time, reports = false)
  sum = 0; return sum if time == 0; report if reports; name_process('busy'); stop = now + time; (n = 0; sum = sum + n & 0xffff while (n += 1) < 50_000) while now < stop; name_process('done'); sum
end

module Sizes
  def größe(time)
    spin(time, true) + 1
  end
end

class Stairs
  include Sizes

  def descend(depth, time)
    # A long method has a second kind of index for its lines.
    depth = depth + depth - depth + depth - depth + depth - depth + depth - depth + depth - depth
    return descend(depth - 1, time) + 1 if depth > 0

    größe(time)
  end

  def self.outer(depth, time)
    stairs = new
    catch { stairs.descend(depth, time) }
  end
end

def chain(time)
  count = 0
  Stairs.outer(count % 4, 0) while (count += 1) < 2000
  Stairs.outer(ARGV[2].to_i, time)
end

def call0(name) = send(name) + 1
def call1(name) = send(name) + 2
def call2(name) = send(name) + 3

# The method genK is only ever called by callK.
def collect(time)
  stop = now + time
  (0..).each do |serial|
    name = "gen#{serial % 3}_#{serial}"
    eval("def #{name}; n = 0; n += 1 while n < 20; n; end")
    caller = :"call#{serial % 3}"
    1000.times { send(caller, name) }
    Object.remove_method(name)
    GC.compact if serial % 256 == 0
    break if now > stop
  end
end

def in_thread(time) = spin(time) + 1

def threads(time) = 2.times { Thread.new { in_thread(time / 2) }.join }

def in_fiber(time) = 10.times { spin(time / 10); Fiber.yield }

def fiber(time)
  fiber = Fiber.new { in_fiber(time) }
  fiber.resume while fiber.alive?
end

def doze(time)
  name_process('busy')
  (time * 500).to_i.times { sleep 0.002 }
  name_process('done')
end

case ARGV[0]
when 'chain' then chain(ARGV[1].to_f / 1000)
else send(ARGV[0], ARGV[1].to_f / 1000)
end
